"""Whatever a secret holds, the server's own parser reads it as it is."""

import base64
import json
from email import policy
from email.parser import BytesParser
from urllib.parse import parse_qsl, urlencode
from urllib.request import parse_http_list
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tekhen.outbound.filling import Filling
from tekhen.outbound.placeholders import Placeholders
from tekhen.outbound.replacing import replaced
from tekhen.sandbox.jobs import HostError
from tests.harness.mock_http import reply
from tests.outbound.sessions import entry, fetch, session_under

FORM, JSON = "application/x-www-form-urlencoded", "application/json"
MULTIPART = "multipart/form-data; boundary=edge"
quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
awkward = st.lists(st.sampled_from([*"\"'\\&=+%/ <>;é😀", "]]>", "%41", "\\n", "a"]), max_size=6).map("".join)


def field(text):
    return dict(parse_qsl(text, strict_parsing=True))["k"]


def multipart(content, type_="text/plain"):
    head = f'--edge\r\nContent-Disposition: form-data; name="k"\r\nContent-Type: {type_}'
    return f"{head}\r\n\r\n{content}\r\n--edge--\r\n"


def part(text):
    message = BytesParser(policy=policy.HTTP).parsebytes(f"Content-Type: {MULTIPART}\r\n\r\n{text}".encode())
    return next(message.iter_parts()).get_payload(decode=True).decode()


def to_json(value):
    return json.dumps({'a"\\': 1, "k": value})


def of_json(text):
    return json.loads(text)["k"]


# Where it goes, how the code writes it, and how the server reads it.
PLACES = {
    "query": ("query", lambda key: urlencode({"a": "&", "k": key}), field),
    "JSON in a query": ("query", lambda key: urlencode({"k": to_json(key)}), lambda t: of_json(field(t))),
    "form": (FORM, lambda key: urlencode({"a": "&", "k": key, "z": "1"}), field),
    "form's name": (FORM, lambda key: urlencode({key: "1"}), lambda text: parse_qsl(text)[0][0]),
    "JSON in a form": (FORM, lambda key: urlencode({"k": to_json(key)}), lambda t: of_json(field(t))),
    "JSON": (JSON, to_json, of_json),
    "JSON string": (JSON, json.dumps, json.loads),
    "JSON in JSON": (JSON, lambda key: to_json(to_json(key)), lambda text: of_json(of_json(text))),
    "JSON with no type": ("text/plain;charset=UTF-8", to_json, of_json),
    "text": ("text/plain", '"{}'.format, lambda text: text[1:]),
    "XML": ("text/xml", "<k>{}</k>".format, lambda text: ElementTree.fromstring(text).text),
    "XML attribute": ("text/xml", "<a k='{}'/>".format, lambda text: ElementTree.fromstring(text).get("k")),
    "CDATA": ("text/xml", "<k><![CDATA[{}]]></k>".format, lambda text: ElementTree.fromstring(text).text),
    "multipart": (MULTIPART, multipart, part),
    "JSON part": (MULTIPART, lambda key: multipart(to_json(key), JSON), lambda text: of_json(part(text))),
    "header": ("header", "Bearer {}".format, lambda text: text.removeprefix("Bearer ")),
    "quoted in a header": ("header", 'a="1", k="{}"'.format, lambda text: parse_http_list(text)[1][3:-1]),
    "JSON in a header": ("header", to_json, of_json),
    "basic": (
        "header",
        lambda key: "Basic " + base64.b64encode(f"me:{key}".encode()).decode(),
        lambda text: base64.b64decode(text[6:]).decode()[3:],
    ),
}


def filled(secret, place, write):
    placeholders = Placeholders({"KEY": secret})
    fill, text = Filling(placeholders, 1 << 20), write(placeholders.by_name["KEY"])
    if place == "query":
        return fill.query(text, ["KEY"]), placeholders
    if place == "header":
        return fill.header("Authorization", text.encode(), ["KEY"]).decode(), placeholders
    return fill.body(text.encode(), place, ["KEY"]).decode(), placeholders


@pytest.mark.parametrize(("place", "write", "read"), PLACES.values(), ids=PLACES)
@quick
@given(middle=awkward)
@example(middle='+cd/"ef&gh==\\<]]>')
def test_the_server_reads_the_secret_and_no_echo_of_the_request_shows_it(place, write, read, middle):
    secret = f"Zq8{middle}x"
    sent, placeholders = filled(secret, place, write)
    assert read(sent) == secret
    for echo in (sent, json.dumps(sent)):
        hidden = replaced(echo.encode(), placeholders.echoes(["KEY"]))
        assert placeholders.by_name["KEY"].encode() in hidden
        assert b"Zq8" not in hidden


@pytest.mark.parametrize(
    ("secret", "place", "template", "sent"),
    [
        ('{"id": "a"}', JSON, '{"account": %s}', '{"account": {"id": "a"}}'),
        ("id=a&key=b", FORM, "grant=x&%s", "grant=x&id=a&key=b"),
        ("one\ntwo\n", JSON, '["%s"]', r'["one\ntwo\n"]'),
        ("a b", FORM, "x=%%7e+&k=%s&y", "x=%7e+&k=a%20b&y"),
    ],
)
def test_what_stands_around_it_stays_as_written(secret, place, template, sent):
    assert filled(secret, place, template.__mod__)[0] == sent


def test_a_binary_part_is_not_filled_and_a_secret_cannot_end_its_part():
    sent, placeholders = filled("hush", MULTIPART, lambda key: multipart(key, "application/octet-stream"))
    assert part(sent) == placeholders.by_name["KEY"]
    with pytest.raises(HostError, match="KEY holds the multipart boundary"):
        filled("a\r\n--edge--", MULTIPART, multipart)


async def test_a_form_on_the_wire(outbound, mock):
    mock.respond = lambda seen: reply(seen.body)
    session = session_under(outbound, entry(mock.url), key="ab+cd/ef&gh==")
    body = urlencode({"k": session.env["KEY"]}).encode()
    response = await fetch(session, mock.url, "POST", [("Content-Type", f"{FORM};charset=UTF-8")], body)
    assert parse_qsl(mock.requests[0].body.decode()) == [("k", "ab+cd/ef&gh==")]
    assert response.body == body
