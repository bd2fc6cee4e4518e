"""Folds one partition's inbox, and tells those who append to it what became of their events."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from contextlib import aclosing

from msgspec import DecodeError

from tekhen.formats import envelopes
from tekhen.formats.events import Event, FollowUp, Verdict
from tekhen.formats.fold.apply import fold
from tekhen.formats.fold.state import State
from tekhen.log.streams import Record
from tekhen.processor.observer import Observer
from tekhen.protocol.errors import Moved, StorageError
from tekhen.protocol.retry import until_answered
from tekhen.store.partition import Committed, PartitionStore

# A batch is committed once it has touched this many rows, which bounds how long it holds the loop.
_BATCH_ROWS = 4000


class Inbox:
    def __init__(self, store: PartitionStore, on_commit: Callable[[Committed], None]) -> None:
        self.observer: Observer | None = None  # none while catching up
        self._store = store
        self._stream = store.cache.stream
        self._on_commit = on_commit
        self._ticket_prefix = secrets.token_urlsafe(6)
        self._ticket_numbers = itertools.count()
        self._awaited: dict[str, asyncio.Future[Verdict | None]] = {}

    async def propose(self, event: Event) -> Verdict:
        """The event may not be durable yet, so its verdict is for this process alone."""
        ticket = f"{self._ticket_prefix}{next(self._ticket_numbers)}"
        verdict: asyncio.Future[Verdict | None] = asyncio.get_running_loop().create_future()
        self._awaited[ticket] = verdict
        try:
            await self._stream.append_ahead(envelopes.encode(event, ticket))
            given = await verdict
        finally:
            del self._awaited[ticket]
        if given is None:
            raise Moved("this node no longer owns the partition", maybe_appended=True)
        return given

    def abandon(self) -> None:
        for verdict in self._awaited.values():
            if not verdict.done():
                verdict.set_result(None)

    async def insist(self, event: Event) -> Verdict:
        return await until_answered(lambda: self.propose(event))

    async def serve(self) -> None:
        async with aclosing(self._store.cache.unfolded()) as batches:
            async for records in batches:
                folded = self._fold_batch(records, 0)
                while folded < len(records):
                    await asyncio.sleep(0)
                    folded = self._fold_batch(records, folded)

    def _fold_batch(self, records: list[Record], position: int) -> int:
        """Commit, then act: nobody hears of an event before the state has it."""
        state = self._store.state()
        verdicts = []
        while position < len(records) and state.rows_touched < _BATCH_ROWS:
            verdicts.append(self._fold(state, records[position]))
            position += 1
        self._on_commit(self._store.commit(state, records[position - 1]))
        for ticket, verdict in verdicts:
            awaited = self._awaited.get(ticket)
            if awaited is not None and not awaited.done():
                awaited.set_result(verdict)
        return position

    def _fold(self, state: State, record: Record) -> tuple[str, Verdict]:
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
        try:
            verdict = fold(state, envelope, record.time_ms)
        except Exception as error:
            error.add_note(f"while folding offset {record.offset} of {self._stream.name}")
            raise
        if self.observer is not None:
            self.observer.folded(envelope.event, verdict)
        return envelope.ticket, verdict
