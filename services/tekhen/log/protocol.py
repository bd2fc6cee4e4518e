"""What the services need from a log, whichever one it is."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from tekhen.core.events import TreeEvent, Verdict
from tekhen.core.outputs import OutputTopic
from tekhen.core.queries import Answer, Query
from tekhen.log.clock import Clock


class Unavailable(Exception):
    """The log or an owner did not answer in time. A write's outcome is unknown, and repeating it is safe."""


class Moved(Unavailable):
    """The partition's owner is not, or no longer, where the request went."""

    def __init__(self, message: str, *, maybe_appended: bool) -> None:
        super().__init__(message)
        self.maybe_appended = maybe_appended


class StorageError(Exception):
    """The node cannot go on with this storage. The message says why, and what to do."""


class Misread(StorageError):
    """A record that was read is not the one that the log holds."""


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


class Offer(Struct, frozen=True):
    """An attempt that a worker may ask to start. Losing or repeating one costs only time."""

    id: str
    version: int
    ffqn: str
    deployment_id: str = ""  # the activity's own, where that is known


class Offers(Protocol):
    def put(self, offer: Offer, *, repeat: int = 0) -> None:
        """Its repeats, counted from 1, must reach every worker in turn: some may be unable to start it."""

    async def take(self) -> Offer:
        """Waits for the next offer. A worker calls this only when it has room."""

    def leave(self) -> None:
        """Has further offers go to other workers."""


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


class Owners(Protocol):
    """Reaches any partition's owner. What it accepts or shows is durable. It may raise `Unavailable`."""

    @property
    def partitions(self) -> int: ...

    async def propose(self, event: TreeEvent) -> Verdict:
        """Has the event appended to its tree's partition, and returns what the fold made of it."""

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        """Answers from state that includes every record appended before the call."""


async def ask_all(owners: Owners, query: Query[Answer]) -> list[Answer]:
    """Every partition's answer, in their order."""
    return await asyncio.gather(*(owners.ask(number, query) for number in range(owners.partitions)))
