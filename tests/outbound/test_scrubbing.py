import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats import limits
from tekhen.formats.events import Crashed, Returned
from tekhen.formats.values import Err, Failure, LogLine, Ok
from tekhen.formats.wit.signature import Signature
from tekhen.outbound.scrubbing import Scrubber
from tekhen.sandbox.child.results import checked_result

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
secrets = st.text(st.characters(codec="utf-8", exclude_characters="*[]secrt"), min_size=4).map("K{}K".format)
texts = st.text(max_size=10)
LONG = "".join(f"line{number}Zq\n" for number in range(12))


@quick
@given(secrets, texts, texts)
def test_json_stays_json_of_the_same_shape_and_no_longer(secret, before, after):
    text = json.dumps({"note": [before + secret + after, None, True]}, ensure_ascii=False)
    scrubbed = Scrubber([secret]).json(text)
    note, *rest = json.loads(scrubbed)["note"]
    assert secret not in note
    assert rest == [None, True]
    assert len(scrubbed.encode()) <= len(text.encode())


@quick
@given(secrets, st.integers(1, 7))
def test_a_stream_is_scrubbed_across_chunk_borders(secret, size):
    content, stream = b"[" + secret.encode() + b"]", Scrubber([secret]).stream()
    chunks = [stream.feed(content[start : start + size]) for start in range(0, len(content), size)]
    assert secret.encode() not in b"".join(chunks) + stream.flush()


@quick
@given(st.binary(max_size=5))
def test_base64_is_found_at_any_alignment(before):
    encoded = base64.b64encode(before + b"correct horse!")
    assert b"[secret]" in Scrubber(["correct horse"]).bytes(encoded)


def test_a_result_that_cannot_take_a_mask_fails_instead_of_leaking():
    scrubber = Scrubber(["48151623"])
    assert scrubber.ending(Returned(Ok('"pin 48151623"', "string"))) == Returned(
        Ok('"pin [secret]"', "string")
    )
    result = scrubber.ending(Returned(Ok("48151623", "u32"))).result
    assert isinstance(result, Failure)
    assert "holds a secret" in result.reason


@quick
@given(st.lists(st.text("ab ", min_size=1, max_size=8), max_size=3), st.data())
def test_a_stream_gives_the_same_wherever_it_is_split(values, data):
    parts = data.draw(st.lists(st.sampled_from([*values, "a", "b", " ", "%20", "\\n"])))
    content, scrubber = "".join(parts).encode(), Scrubber(values)
    size, stream = data.draw(st.integers(1, 9)), scrubber.stream()
    fed = [stream.feed(content[start : start + size]) for start in range(0, len(content), size)]
    assert b"".join(fed) + stream.flush() == scrubber.bytes(content)


@pytest.mark.parametrize(
    ("values", "text", "scrubbed"),
    [
        (["abcdefgh", "efghijkl"], "<abcdefghijkl>", "<[secret]>"),
        (["abcdefgh", "abcdefghijkl"], "<abcdefghijkl>", "<[secret]>"),
        (["abcdefgh", "secret"], "abcdefgh", "[secret]"),
        (["test"], "latest tests, test, a%20test", "latest tests, ****, a%20****"),
        (["from-a-file\n"], "Bearer from-a-file", "Bearer [secret]"),
        (["sk_live_51Hx"], "sk_live_ keys, as in sk... or sk_live", "sk_live_ keys, as in sk... or sk_live"),
        (["sk_live_51Hx"], '"sk_live_51"... is not valid JSON', '"******"... is not valid JSON'),
    ],
)
def test_text(values, text, scrubbed):
    assert Scrubber(values).text(text) == scrubbed


@pytest.mark.parametrize("after", ["", "…", "\ufffd", "\n    at main"])
def test_a_secret_that_our_own_limit_cut_in_half(after):
    filler = "x" * (limits.LOG_LINE_CHARS - 50)
    line = LogLine("info", filler + LONG[:50] + after)
    assert Scrubber([LONG]).line(line).message == f"{filler}******{after}"


def test_a_type_error_that_quotes_the_start_of_a_secret():
    result = checked_result(Signature(ok="u32"), "ok", json.dumps(LONG), "", 1000)
    assert "line3Zq" in result.reason
    assert "Zq" not in Scrubber([LONG]).ending(Returned(result)).result.reason


@pytest.mark.parametrize(
    ("secret", "type_", "value", "scrubbed"),
    [
        ("not_found", "enum { not-found }", '"not_found"', '"not_found"'),
        ("found", "flags { gone, not-found }", '["not_found"]', '["not_found"]'),
        ("denied", "variant { denied(string) }", '{"denied":"is denied"}', '{"denied":"is ******"}'),
        ("1", "tuple<u32, string>", '[1,"1 of 10"]', '[1,"* of 10"]'),
        ("true", "bool", "true", "true"),
        ("123456", "u64", "1712345678", "1712345678"),
        ("string", "string", '"string"', '"******"'),
    ],
)
def test_a_typed_result_keeps_its_type(secret, type_, value, scrubbed):
    for arm in (Ok, Err):
        assert Scrubber([secret]).ending(Returned(arm(value, type_))) == Returned(arm(scrubbed, type_))


def test_a_key_that_is_no_name_and_a_crash_are_scrubbed():
    scrubber = Scrubber(["sk_live_51Hx"])
    assert scrubber.json('{"sk_live_51Hx" : 1}') == '{"[secret]" : 1}'
    crash = Crashed(Failure("uncategorized", "a sk_live_51Hx", "b sk_live_51Hx"))
    assert scrubber.ending(crash) == Crashed(Failure("uncategorized", "a [secret]", "b [secret]"))


def test_without_secrets_nothing_is_copied():
    scrubber, text, content, ending = Scrubber([]), "a" * 99, b"a" * 99, Returned(Ok('"a"', "string"))
    assert scrubber.text(text) is scrubber.json(text) is text
    assert scrubber.bytes(content) is scrubber.stream().feed(content) is content
    assert scrubber.ending(ending) is ending
