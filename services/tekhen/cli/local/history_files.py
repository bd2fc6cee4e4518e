"""Recordings, from a server and in files."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tekhen.cli.terminal import Problem
from tekhen.client import Client
from tekhen.formats import history, ids
from tekhen.formats.recordings import Recording
from tekhen.http_client import path_of


def fetch(client: Client, execution_id: str) -> Recording:
    def page(**query: int) -> Recording:
        try:
            return msgspec.convert(client.get(f"{path_of(execution_id)}/export", **query), Recording)
        except msgspec.ValidationError as error:
            raise Problem(f"{client.url} runs another version of Tekhen ({error})") from None

    recording = page()
    while not recording.is_whole:
        recording.extend(page(version_from=len(recording.entries), responses_after=len(recording.responses)))
    return recording


def lines(recording: Recording) -> Iterator[bytes]:
    """One JSON document with an entry a line, so that it reads and compares well in a repository."""
    encode = msgspec.json.encode
    yield b'{"format":%d,\n"run":%b,\n' % (recording.format, encode(recording.run))
    yield b'"functions":%b' % encode(recording.functions)
    for name, items in (("entries", recording.entries), ("responses", recording.responses)):
        yield b",\n%b:[" % encode(name)
        for number, item in enumerate(items):
            yield b"%b\n%b" % (b"," if number else b"", encode(item))
        yield b"\n]"
    yield b"}\n"


def read(path: Path) -> Recording:
    try:
        recording = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=Recording)
    except OSError as error:
        raise Problem(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Problem(f"{path} is not a history from this version's `execution export`: {error}") from None
    if not (recording.is_whole and recording.entries and isinstance(recording.entries[0], history.Created)):
        raise Problem(f"{path} does not hold a whole history; export it again")
    if not ids.is_execution_id(recording.run.execution_id) or recording.run.function.kind != "workflow":
        raise Problem(f"{path}: `run` does not describe a workflow's execution")
    return recording
