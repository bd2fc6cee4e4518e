"""The events that an owner has appended, until the fold has given their verdicts."""

import asyncio
import itertools
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from tekhen.formats import envelopes
from tekhen.formats.events import Envelope, Event, Verdict
from tekhen.log.streams import Stream
from tekhen.protocol.errors import Moved, Unavailable
from tekhen.protocol.local import OnOutcome
from tekhen.scheduling.scheduler import Scheduler

OnVerdict = Callable[[Verdict], None]

_RETRY_S = 0.25


class Proposals:
    def __init__(self, stream: Stream, scheduler: Scheduler) -> None:
        self._stream = stream
        self._scheduler = scheduler
        prefix = secrets.token_urlsafe(6)
        self._tickets = (f"{prefix}{number}" for number in itertools.count())
        self._own: dict[str, OnVerdict] = {}  # by ticket
        self._outside: dict[str, OnOutcome] = {}  # by ticket
        self._unique: set[Event] = set()
        self._failed: list[tuple[str, bytes, Exception]] = []
        self._until_durable: deque[tuple[int, OnOutcome, Verdict]] = deque()  # each after its batch's end

    @property
    def is_busy(self) -> bool:
        return bool(self._own or self._outside)

    def add(self, event: Event, on_verdict: OnVerdict = lambda _: None) -> None:
        """The owner's own event: it is appended until it has been folded, and its verdict is not held back.

        `on_verdict` runs before the batch is dispatched, so it should leave any work to the scheduler.
        """
        ticket = next(self._tickets)
        self._own[ticket] = on_verdict
        self._append_own(ticket, envelopes.encode(event, ticket))

    def add_unique(self, event: Event) -> None:
        """Does nothing if an equal event is on its way."""
        if event not in self._unique:
            self._unique.add(event)
            self.add(event, lambda _: self._unique.remove(event))

    def add_all(self, events: Sequence[Event], on_verdicts: Callable[[list[Verdict]], None]) -> None:
        """There must be at least one. The verdicts come in the order of the log."""
        verdicts: list[Verdict] = []

        def collect(verdict: Verdict) -> None:
            verdicts.append(verdict)
            if len(verdicts) == len(events):
                self._scheduler.call_soon(partial(on_verdicts, verdicts))

        for event in events:
            self.add(event, collect)

    async def append_with_retry(self, event: Event) -> Verdict:
        """`add`, for a task."""
        verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self.add(event, lambda given: None if verdict.done() else verdict.set_result(given))
        return await verdict

    def add_for_outside(self, event: Event, on_outcome: OnOutcome) -> None:
        """A client's or a worker's event: it is appended once, and its verdict waits until it is durable."""
        ticket = next(self._tickets)
        self._outside[ticket] = on_outcome
        self._stream.append_ahead(envelopes.encode(event, ticket), partial(self._report_failure, ticket))

    async def append_for_outside(self, event: Event) -> Verdict:
        """`add_for_outside`, for a task."""
        outcome: asyncio.Future[Verdict | Exception] = asyncio.get_running_loop().create_future()
        self.add_for_outside(event, lambda given: None if outcome.done() else outcome.set_result(given))
        if isinstance(verdict := await outcome, Exception):
            raise verdict
        return verdict

    def take_verdicts(self, verdicts: list[tuple[Envelope, Verdict]], end: int) -> None:
        for envelope, verdict in verdicts:
            if on_verdict := self._own.pop(envelope.ticket, None):
                on_verdict(verdict)
            elif on_outcome := self._outside.pop(envelope.ticket, None):
                self._until_durable.append((end, on_outcome, verdict))
                self._stream.request_sync()

    def release_durable(self) -> None:
        while self._until_durable and self._stream.is_durable(self._until_durable[0][0]):
            _, on_outcome, verdict = self._until_durable.popleft()
            on_outcome(verdict)

    def abandon(self) -> None:
        waiting = [*self._outside.values(), *(on_outcome for _, on_outcome, _ in self._until_durable)]
        self._outside.clear()
        self._until_durable.clear()
        for on_outcome in waiting:
            on_outcome(Moved("this node no longer owns the partition", maybe_appended=True))

    def _report_failure(self, ticket: str, error: Exception | None) -> None:
        if error is not None and (on_outcome := self._outside.pop(ticket, None)):
            on_outcome(error)

    def _append_own(self, ticket: str, payload: bytes) -> None:
        def note_failure(error: Exception | None) -> None:
            if error is not None:
                self._failed.append((ticket, payload, error))
                self._scheduler.call_within(_RETRY_S, self._retry)

        self._stream.append_ahead(payload, note_failure)

    def _retry(self) -> None:
        failed, self._failed = self._failed, []
        for ticket, payload, error in failed:
            if not isinstance(error, Unavailable):
                raise error
            if ticket in self._own:  # It may have reached the log after all.
                self._append_own(ticket, payload)
