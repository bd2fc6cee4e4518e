import base64
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.core import limits
from tekhen.core.events import Returned
from tekhen.core.values import Failure, Ok
from tekhen.outbound.scrubbing import Scrubber

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
secrets = st.text(st.characters(codec="utf-8", exclude_characters="*[]secrt"), min_size=1, max_size=20)
texts = st.text(max_size=10)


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


def test_a_secret_that_our_own_limit_cut_in_half_is_dropped():
    cut = ("x" * (limits.LOG_LINE_CHARS - 7) + "correct horse")[: limits.LOG_LINE_CHARS]
    assert set(Scrubber(["correct horse"]).text(cut)) == {"x"}
    assert Scrubber(["correct horse"]).text("correct") == "correct"


def test_a_result_that_cannot_take_a_mask_fails_instead_of_leaking():
    scrubber = Scrubber(["48151623"])
    assert scrubber.ending(Returned(Ok('"pin 48151623"', "string"))) == Returned(
        Ok('"pin [secret]"', "string")
    )
    result = scrubber.ending(Returned(Ok("48151623", "u32"))).result
    assert isinstance(result, Failure)
    assert "holds a secret" in result.reason
