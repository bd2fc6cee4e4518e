"""What the services need from a log, whichever one it is."""

from collections.abc import AsyncIterator, Awaitable
from typing import NamedTuple, Protocol

from msgspec import Struct

from tekhen.core.events import TreeEvent, Verdict
from tekhen.core.queries import Answer, Query


class Unavailable(Exception):
    """The log or an owner did not answer in time. A write's outcome is unknown, and repeating it is safe."""


class StorageError(Exception):
    """The node cannot go on with this storage. The message says why, and what to do."""


class Record(NamedTuple):
    offset: int
    time_ms: int  # when it was appended
    payload: bytes


class Stream(Protocol):
    """One ordered, durable sequence of records, with offsets that count from 0 without gaps."""

    name: str  # for messages

    def append(self, payload: bytes) -> Awaitable[int]:
        """Queues the record at once, behind earlier ones. Resolves to its offset when it is durable."""

    def read(self, offset: int) -> AsyncIterator[list[Record]]:
        """Batches of durable records from `offset` on, without end."""

    async def end(self) -> int:
        """The offset after the last durable record."""


class Offer(Struct, frozen=True):
    """An attempt that a worker may ask to start. Losing or repeating one costs only time."""

    id: str
    version: int
    ffqn: str


class Offers(Protocol):
    def put(self, offer: Offer) -> None: ...

    async def take(self) -> Offer:
        """Waits for the next offer. A worker calls this only when it has room."""


class Owners(Protocol):
    """Reaches the owner of any partition. Both calls may raise `Unavailable`."""

    @property
    def partitions(self) -> int: ...

    async def propose(self, event: TreeEvent) -> Verdict:
        """Has the event appended to its tree's partition, and returns what the fold made of it."""

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        """Answers from state that includes every record appended before the call."""
