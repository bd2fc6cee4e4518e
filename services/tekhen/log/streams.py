"""What the services need from a log, whichever one it is."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import closing
from typing import Protocol

from tekhen.formats.outputs import OutputTopic
from tekhen.log.clock import Clock
from tekhen.log.erasing import LogEraser
from tekhen.log.records import Record as Record
from tekhen.log.snapshots import SnapshotStorage
from tekhen.protocol.offers import Offers


class Subscription(Protocol):
    def take(self) -> list[Record]:
        """The next records, or none. It never waits, and wakes the subscriber again if there are more.

        Raises Trimmed if they are gone.
        """

    def close(self) -> None: ...


class Stream(Protocol):
    """One ordered, durable sequence of records, with offsets that count from 0 without gaps."""

    name: str  # for messages

    def append(self, payload: bytes) -> Awaitable[int]:
        """Resolves to the record's offset when it is durable."""

    def append_ahead(self, payload: bytes, on_done: Callable[[Exception | None], None]) -> None:
        """As `append`, but a log that no other node uses may give the record to readers before it is durable.

        Until it is, nothing that follows from it may leave the process, except as a later record. Records
        that are appended without a wait in between keep their order, unless one fails.
        """

    def subscribe(self, offset: int, wake: Callable[[], None]) -> Subscription:
        """`wake` is called when there are records to take, and when more have become durable."""

    def is_durable(self, end: int) -> bool:
        """Whether the records below `end`, which have been read, are."""

    def request_sync(self) -> None:
        """Says that somebody waits for the records read so far to become durable."""

    async def wait_durable(self, end: int) -> None: ...

    def is_confirmed(self, end: int) -> bool:
        """Whether they are durable, and every later reader is sure to get them as they were read here."""

    async def confirm(self, end: int) -> None:
        """Waits until `is_confirmed`."""

    async def end(self) -> int:
        """The offset after the last durable record."""


async def read(stream: Stream, offset: int) -> AsyncGenerator[list[Record]]:
    """Batches of records from `offset` on, without end."""
    has_records = asyncio.Event()
    with closing(stream.subscribe(offset, has_records.set)) as subscription:
        while True:
            await has_records.wait()
            has_records.clear()
            if records := subscription.take():
                yield records


class Outlet(Protocol):
    async def publish(self, topic: OutputTopic, records: Sequence[tuple[str | None, bytes]]) -> None:
        """Sends keys and values in order, and returns when all are durable."""


class Log(Protocol):
    @property
    def is_shared(self) -> bool:
        """Whether other nodes use it too."""

    @property
    def partitions(self) -> int: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def control(self) -> Stream: ...

    def inbox(self, partition: int) -> Stream: ...

    def snapshots(self, partition: int) -> SnapshotStorage: ...

    @property
    def eraser(self) -> LogEraser: ...

    @property
    def offers(self) -> Offers: ...

    @property
    def outlet(self) -> Outlet | None:
        """The output topics, if it has any."""

    async def serve(self) -> None: ...
