"""One partition's copy of the state: it folds the inbox and stores the rows. It sends nothing to anyone."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from msgspec import DecodeError

from tekhen.formats import envelopes
from tekhen.formats.events import Envelope, FollowUp, OwnershipEvent, Verdict
from tekhen.formats.fold import ownership
from tekhen.formats.fold.apply import fold
from tekhen.formats.fold.state import State
from tekhen.formats.rows import Ownership
from tekhen.log.snapshots import SnapshotSource
from tekhen.log.streams import Record
from tekhen.processor.purger import Purger
from tekhen.protocol.errors import StorageError
from tekhen.protocol.retry import until_answered
from tekhen.scheduling.scheduler import Scheduler
from tekhen.scheduling.turns import Turns
from tekhen.store import restoring
from tekhen.store.partition import Committed, PartitionStore

# A batch is committed once it has touched this many rows, which bounds how long it holds the loop.
_BATCH_ROWS = 4000
_FLUSH_WITHIN_S = 1.0


class Batch(NamedTuple):
    """What some records have led to. They may not be durable yet."""

    verdicts: list[tuple[Envelope, Verdict]]
    changes: Committed


class Replica:
    def __init__(self, store: PartitionStore, scheduler: Scheduler, snapshots: SnapshotSource) -> None:
        self.store = store
        self.purger = Purger(store)
        self._snapshots = snapshots
        self.ownership: Ownership | None = None  # None until it has caught up
        self.on_ownership: Callable[[], None] = lambda: None
        self._scheduler = scheduler
        self._has_ownership_event = False
        self._stream = store.cache.stream
        self._records: list[Record] = []  # taken from the log, and folded up to `_position`
        self._position = 0

    @asynccontextmanager
    async def following(self, turns: Turns | None = None) -> AsyncIterator[None]:
        """Inside, the scheduler is woken whenever there are records to fold, or more of them are durable."""
        await restoring.resume(self.store, self._snapshots, turns)
        async with self.store.cache.following(lambda: self._scheduler.wake()):
            yield

    def attach(self, scheduler: Scheduler) -> None:
        """From now on another loop folds it, as when a standby becomes the owner."""
        self._scheduler = scheduler
        scheduler.wake()
        scheduler.call_within(_FLUSH_WITHIN_S, self._flush)

    async def catch_up(self) -> None:
        await until_answered(self.store.cache.catch_up)
        self._read_ownership()

    def _read_ownership(self) -> None:
        self.ownership, self._has_ownership_event = ownership.current(self.store.state()), False
        self.on_ownership()

    def fold_next(self, most_rows: int = _BATCH_ROWS) -> Batch | None:
        """Takes records, folds them, and writes the rows that changed. None if there are no records."""
        self._scheduler.clear_wake()
        has_left_over = bool(self._records)
        if not has_left_over:
            self._records = self.store.cache.take()
            if not self._records:
                return None
        state, verdicts = self.store.state(), []
        while self._position < len(self._records) and state.rows_touched < most_rows:
            verdicts.append(self._fold(state, self._records[self._position]))
            self._position += 1
        changes = self.store.commit(state, self._records[self._position - 1])
        if self._position == len(self._records):
            self._records, self._position = [], 0
        if self._records or has_left_over:  # Whatever came meanwhile has not been taken.
            self._scheduler.wake()
        self._scheduler.call_within(_FLUSH_WITHIN_S, self._flush)
        if self._has_ownership_event and self.ownership is not None:
            self._read_ownership()
        return Batch(verdicts, changes)

    async def flush_if_full(self) -> None:
        """Rows go from the write buffer to the disk only once the log has confirmed their records."""
        if self.store.rocks.is_full:
            await self.store.cache.wait_until_confirmed()
            self.store.flush()

    def _flush(self) -> None:
        self.store.flush()
        self.purger.note_flush()
        if not self.store.cache.may_flush:
            self._scheduler.call_within(_FLUSH_WITHIN_S, self._flush)

    def _fold(self, state: State, record: Record) -> tuple[Envelope, Verdict]:
        try:
            envelope = envelopes.decode(record.payload)
        except DecodeError as error:
            raise StorageError(
                f"offset {record.offset} of {self._stream.name} cannot be read ({error}). "
                "It was written by a later version of Tekhen, or by something else"
            ) from error
        if record.offset == 0 and isinstance(envelope.event, FollowUp):
            raise StorageError(
                f"{self._stream.name} begins with an event that follows from earlier ones: it was "
                "truncated or recreated. Restore it before starting a node"
            )
        self._has_ownership_event |= isinstance(envelope.event, OwnershipEvent)
        try:
            return envelope, fold(state, envelope, record.time_ms)
        except Exception as error:
            error.add_note(f"while folding offset {record.offset} of {self._stream.name}")
            raise
