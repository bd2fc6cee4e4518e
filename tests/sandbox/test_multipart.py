import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.sandbox.child.multipart import find_parts

TYPE = "multipart/form-data; boundary=edge"
HEAD = b'--edge\r\nContent-Disposition: form-data; name="a"\r\n'
LIKE_A_BOUNDARY = [b"\r", b"\n", b"\r\n", b"-", b"--", b"--ed", b"--edgy", b"--edge-x", b" ", b"\xff"]


def fields(body):
    parts = find_parts(TYPE, body)
    return parts and [(part.name, part.filename, part.type, body[part.start : part.end]) for part in parts]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(LIKE_A_BOUNDARY), max_size=6).map(b"".join), max_size=3))
def test_content_that_resembles_the_boundary_is_found_whole(contents):
    body = b"".join(HEAD + b"\r\n" + content + b"\r\n" for content in contents) + b"--edge--"
    assert fields(body) == [("a", None, "text/plain", content) for content in contents]


def test_names_are_read_as_browsers_write_them():
    name = "é" * 3000 + "\\"
    head = f'content-disposition: form-data; name="{name}"; filename="C:\\%22x%22"\r\ncontent-type: a/b\r\n'
    body = b"- preamble\r\n--edge \r\n" + head.encode() + b"x:\r\n" * 10 + b"\r\nv\r\n--edge--\r\nepilogue"
    assert fields(body) == [(name, 'C:\\"x"', "a/b", b"v")]


@pytest.mark.parametrize(
    "body",
    [b"", b"text", HEAD + b"\r\nno end", HEAD + b"a b\r\n\r\n\r\n--edge--", b"--edge\r\n\r\nv\r\n--edge--"],
)
def test_a_malformed_body_has_no_parts_and_is_not_logged(body, caplog):
    assert find_parts(TYPE, body) is None
    assert caplog.records == []
