"""What the services need from a log, whichever one it is."""

from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import NamedTuple, Protocol

from tekhen.formats.outputs import OutputTopic
from tekhen.log.clock import Clock
from tekhen.protocol.offers import Offers


class Record(NamedTuple):
    offset: int
    time_ms: int  # when it was appended
    payload: bytes


class Stream(Protocol):
    """One ordered, durable sequence of records, with offsets that count from 0 without gaps."""

    name: str  # for messages

    def append(self, payload: bytes) -> Awaitable[int]:
        """Resolves to the record's offset when it is durable."""

    def append_ahead(self, payload: bytes) -> Awaitable[object]:
        """As `append`, but a log that no other node uses may give the record to readers before it is durable.

        Until `settle`, nothing that follows from it may leave the process, except as a later record.
        """

    async def settle(self, end: int) -> None:
        """Returns once the records below `end`, which have been read, are durable."""

    async def confirm(self, end: int) -> None:
        """As `settle`, and every later reader is then sure to get those records as they were read here."""

    def is_confirmed(self, end: int) -> bool:
        """Whether `confirm` would return at once."""

    def read(self, offset: int) -> AsyncGenerator[list[Record]]:
        """Batches of records from `offset` on, without end."""

    async def end(self) -> int:
        """The offset after the last durable record."""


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

    @property
    def offers(self) -> Offers: ...

    @property
    def outlet(self) -> Outlet | None:
        """The output topics, if it has any."""

    async def serve(self) -> None: ...
