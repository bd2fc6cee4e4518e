"""Reads the program of an exec activity."""

from tekhen.deployment.files import Unreadable, relative_path
from tekhen.deployment.manifest.sources import Sources
from tekhen.deployment.manifest.tables import ActivityExec
from tekhen.formats.wit.quoting import quote

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read_script(table: ActivityExec, name: str, sources: Sources) -> bytes:
    """The bytes as they were saved, which is what digests are of."""
    location = sources.location(table, name)
    if location is None:
        content = (table.content or "").encode()
    else:
        try:
            content = sources.read(path := relative_path(location))
        except Unreadable as error:
            sources.report("location", f"{quote(location, 200)} {error}")
            return b""
        sources.entry = path
    if sources.is_complete and b"\0" not in content and not runnable(content).startswith(b"#!"):
        place = (*sources.path, "content" if location is None else "location")
        sources.document.warn(place, "the script does not start with #!, so every execution of it will fail")
    return content


def runnable(content: bytes) -> bytes:
    """The kernel cannot read a `#!` line as editors on Windows save it."""
    content = content.removeprefix(_BYTE_ORDER_MARK)
    has_crlf = content.startswith(b"#!") and content.partition(b"\n")[0].endswith(b"\r")
    return content.replace(b"\r\n", b"\n") if has_crlf else content
