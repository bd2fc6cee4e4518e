"""A server's streams, read through its API."""

from base64 import b64decode
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from tekhen.cli.terminal import Problem
from tekhen.client import Client
from tekhen.formats import ids
from tekhen.log.inspection import Span
from tekhen.log.records import Record

PAGE_LENGTH = 1000


class Found(NamedTuple):
    """A record. They sort by time, and then by place."""

    time_ms: int
    partition: int
    offset: int
    value: bytes | None


class Layout(NamedTuple):
    is_kafka: bool
    spans: dict[int, Span]  # by partition


def layout_of(client: Client, topic: str, since: str | None = None) -> Layout:
    answer = client.get(f"/streams/{quote(topic, safe='', errors='replace')}", since=since)
    spans = {each["number"]: Span(each["first"], each["end"]) for each in answer["partitions"]}
    return Layout(answer["log"] == "kafka", spans)


def read(client: Client, topic: str, partition: int, span: Span) -> Iterator[Found]:
    offset = span.first
    while offset < span.end:
        length = min(PAGE_LENGTH, span.end - offset)
        page = client.get(f"/streams/{topic}/{partition}", offset=offset, length=length)
        for record in page["records"]:
            if record["offset"] < span.end:
                value = None if record["value"] is None else b64decode(record["value"])
                yield Found(record["time_ms"], partition, record["offset"], value)
        if page["next_offset"] <= offset:
            raise Problem(f"partition {partition} of {topic} ends at offset {offset}, sooner than it did")
        offset = page["next_offset"]


class Snapshots:
    """A partition's, as a `SnapshotSource`. Its calls block."""

    def __init__(self, client: Client, partition: int) -> None:
        self.name = f"partition {partition} of the server's stream `snapshots`"
        self._client = client
        self._partition = partition

    def _record(self, topic: str, offset: int) -> Record | None:
        for each in self._client.get(f"/streams/{topic}/{self._partition}", offset=offset, length=1)[
            "records"
        ]:
            if each["offset"] == offset:
                return Record(offset, each["time_ms"], b64decode(each["value"] or ""))
        return None

    async def span(self) -> Span:
        return layout_of(self._client, "snapshots").spans.get(self._partition, Span(0, 0))

    async def read(self, position: int) -> bytes | None:
        record = self._record("snapshots", position)
        return None if record is None else record.payload

    async def inbox_span(self) -> Span:
        return layout_of(self._client, "inbox").spans[self._partition]

    async def inbox_record(self, offset: int) -> Record | None:
        return self._record("inbox", offset)


def chosen(layout: Layout, partition: int | None) -> list[int]:
    if partition is not None and partition not in layout.spans:
        raise Problem(f"there is no partition {partition}; the last is {len(layout.spans) - 1}")
    return list(layout.spans) if partition is None else [partition]


def root_of(any_id: str) -> str:
    if not (ids.is_execution_id(any_id) or ids.is_delay_id(any_id)):
        raise Problem(f"`{any_id}` is not an execution id")
    return ids.root_id(any_id)
