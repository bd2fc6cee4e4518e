"""One attempt of an activity, from asking for its start to reporting its end.

    STARTING ─▶ QUEUED ─▶ CHECKING ─▶ RUNNING ─▶ REPORTING

Most attempts skip the second and third phase. Any phase can lead straight to the last.

Code begins once its start is durable. On the embedded log, code that can reach nothing but the log runs
*ahead* of the sync, as a workflow does: a crash loses all that it has done together with its start.
"""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto
from functools import partial

from tekhen.formats import ids
from tekhen.formats.events import Attempt, AttemptStarted, Ending, Interrupted, Returned, Verdict
from tekhen.formats.fold import attempts
from tekhen.formats.values import HttpTrace, Ok, Run
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.local import Success
from tekhen.protocol.queries import ReadExecution
from tekhen.protocol.retry import until_answered
from tekhen.registry.control_state import DeploymentDeleted
from tekhen.sandbox.jobs import STOPPED
from tekhen.worker.context import WorkerContext
from tekhen.worker.reports import Reports
from tekhen.worker.slots import Slot
from tekhen.worker.turn import SlotTurn

# For this long, an accepted start is believed without asking the owner again.
_PERMIT_S = 0.05
# A slot is held meanwhile, so an attempt whose owner takes longer is handed back.
_RENEW_PERMIT_WITHIN_S = 2.0
# An attempt that has waited this long for its turn is handed back, since another worker may have room.
_LONGEST_TURN_WAIT_S = 1.0
# Renewing the lease is also how a cancellation arrives, unless the owner is in this process.
_FIRST_RENEWAL_S, _FIRST_LOCAL_RENEWAL_S = 0.05, 1.0
NO_ROOM = Interrupted("its worker had no room for it")
_PAUSED = Interrupted("its function was paused before it began")
_CODE_CHANGED = Interrupted("its code was replaced before it began")


class _Phase(Enum):
    STARTING = auto()  # Its start is on its way through the log.
    QUEUED = auto()  # It waits for its first turn to compute.
    CHECKING = auto()  # A task loads the deployment, or asks whether it may still begin.
    RUNNING = auto()
    REPORTING = auto()


class AttemptRun:
    """It is also the `Permit` of its code."""

    _attempt: Attempt

    def __init__(
        self,
        context: WorkerContext,
        slot: Slot,
        run: Run,
        *,
        on_room: Callable[[], None],
        on_done: Callable[[str], None],
    ) -> None:
        self.expires_s = 0.0
        self._context = context
        self._scheduler = context.scheduler
        self._offer = offer = slot.offer
        self._slot: Slot | None = slot
        self._start = AttemptStarted(offer.id, offer.version, run)
        self._partition = ids.partition_of(offer.id, context.log.partitions)
        self._on_room, self._on_done = on_room, on_done
        self._phase = _Phase.STARTING
        self._is_owner_here = self._is_ahead = self._is_stopped = False
        self._start_outcome: Verdict | Exception | None = None
        self._ending: Ending | BaseException = STOPPED
        self._traces: list[HttpTrace] = []
        self._stop_code: Callable[[], object] | None = None
        self._lease: asyncio.Task[None] | None = None
        inbox = context.log.inbox(self._partition)
        self._reports = Reports(inbox, context.scheduler, offer.id, run.run_id, self._finish)

    def start(self) -> None:
        context = self._context
        if self._slot is not None:
            context.starts.add(self._slot)
        if (local := context.local_owners) and self._may_run_ahead():
            self._is_ahead = local.propose_start_ahead(self._start, self._note_start_outcome)
            self._is_owner_here = self._is_ahead
        elif local:
            self._is_owner_here = local.propose_start(self._start, self._note_start_outcome)
        if not self._is_owner_here:
            self._scheduler.call_soon(self._after_start)

    def _may_run_ahead(self) -> bool:
        """The fold may give an activity of an earlier deployment the active one's code."""
        context, offer = self._context, self._offer
        if context.log.is_shared or offer.deployment_id != context.registry.active_id:
            return False
        return context.activities.is_confined(offer.deployment_id, offer.ffqn)

    def stop(self) -> None:
        """Interrupts the code, or keeps it from beginning."""
        if not self._is_stopped:
            self._is_stopped = True
            if self._phase is _Phase.QUEUED:
                self._scheduler.call_soon(self._give_up_turn)
            elif self._stop_code is not None:
                self._stop_code()

    def _note_start_outcome(self, outcome: Verdict | Exception) -> None:
        self._start_outcome = outcome
        self._scheduler.call_soon(self._after_start)

    async def _ask_any_owner(self) -> None:
        self._note_start_outcome(await until_answered(lambda: self._context.owners.propose(self._start)))

    def _after_start(self) -> None:
        context, outcome = self._context, self._start_outcome
        if outcome is None or isinstance(outcome, Unavailable):
            self._is_owner_here = False
            context.tasks.create_task(self._ask_any_owner())
            return
        if isinstance(outcome, Exception):
            raise outcome
        if self._slot is not None and context.starts.end_in_time(self._slot):
            self.expires_s = time.monotonic() + _PERMIT_S
        else:  # It has lost its slot, and its lease may have lapsed.
            self._slot = None if outcome.attempt is None else context.slots.take_now(self._offer)
            for offer in context.starts.end_overdue(self._offer):
                context.slots.add(offer)
            self._on_room()
        if outcome.attempt is None:
            self._free_slot()
            self._finish()
            return
        self._attempt = outcome.attempt
        first_renewal_s = _FIRST_LOCAL_RENEWAL_S if self._is_owner_here else _FIRST_RENEWAL_S
        self._scheduler.call_within(first_renewal_s, self._begin_renewing)
        if self._slot is None or self._is_stopped:
            self._report(STOPPED if self._is_stopped else NO_ROOM)
        elif context.slots.request_turn(self._slot, self._note_turn):
            self._check()
        else:
            self._phase = _Phase.QUEUED
            self._scheduler.call_within(_LONGEST_TURN_WAIT_S, self._give_up_turn)
            if not self._is_owner_here:  # Nobody tells it of a cancellation meanwhile.
                self.expires_s = 0.0

    def _note_turn(self) -> None:
        self._scheduler.cancel(self._give_up_turn)
        self._phase = _Phase.CHECKING
        self._scheduler.call_soon(self._check)

    def _give_up_turn(self) -> None:
        self._scheduler.cancel(self._give_up_turn)
        self._report(STOPPED if self._is_stopped else NO_ROOM)

    def _check(self) -> None:
        self._phase = _Phase.CHECKING
        context = self._context
        is_permitted = not context.log.is_shared or time.monotonic() <= self.expires_s
        if self._is_stopped:
            self._report(STOPPED)
        elif is_permitted and context.registry.loaded(self._attempt.deployment_id):
            self._begin_code()
        else:
            checking = context.tasks.create_task(self._load_and_renew())
            checking.add_done_callback(self._note_checked)
            self._stop_code = checking.cancel

    async def _load_and_renew(self) -> Interrupted | None:
        try:
            await self._context.registry.load(self._attempt.deployment_id)
        except DeploymentDeleted:  # So its activity has ended, or has moved on.
            return STOPPED
        return await self.renew() if time.monotonic() > self.expires_s else None

    async def renew(self) -> Interrupted | None:
        """Where no other node can be its owner, every cancellation arrives through `stop`."""
        if self._context.log.is_shared and not self._is_stopped:
            try:
                async with asyncio.timeout(_RENEW_PERMIT_WITHIN_S):
                    view = await self._context.owners.ask(self._partition, ReadExecution(self._offer.id))
            except (TimeoutError, Unavailable):
                return Interrupted("its worker could not learn whether it may still begin")
            if attempts.must_stop(view.execution if view else None, self._start.run.run_id):
                return STOPPED
        self.expires_s = time.monotonic() + _PERMIT_S
        return STOPPED if self._is_stopped else None

    def _note_checked(self, checking: asyncio.Task[Interrupted | None]) -> None:
        if refusal := STOPPED if checking.cancelled() else checking.exception() or checking.result():
            self._note_ending(refusal)
        else:
            self._scheduler.call_soon(self._begin_code)

    def _begin_code(self) -> None:
        context, attempt = self._context, self._attempt
        self._is_stopped |= not context.registry.loaded(attempt.deployment_id)  # It was deleted.
        if self._is_stopped or context.registry.function_pauses.covers(attempt.ffqn):
            self._report(STOPPED if self._is_stopped else _PAUSED)
            return
        if self._is_ahead and not context.activities.is_confined(attempt.deployment_id, attempt.ffqn):
            self._report(_CODE_CHANGED)
            return
        self._phase = _Phase.RUNNING
        self._stop_code = context.activities.start(
            self._offer.id,
            attempt,
            permit=self,
            turn=SlotTurn(context, self._slot, self._on_room) if self._slot else None,
            tasks=context.tasks,
            on_lines=self._reports.add_lines,
            traces=self._traces,
            on_end=self._note_ending,
        )

    def _note_ending(self, ending: Ending | BaseException) -> None:
        self._ending = ending
        self._scheduler.call_soon(self._after_code)

    def _after_code(self) -> None:
        if isinstance(self._ending, BaseException):
            raise self._ending
        self._report(self._ending)

    def _report(self, ending: Ending) -> None:
        """The lease is kept until the end is in the log, or a slow log would get finished work repeated."""
        self._phase, self._stop_code = _Phase.REPORTING, None
        append = partial(self._reports.add_end, ending, tuple(self._traces))
        # Holding it saves a round trip to brokers. The embedded log rather folds it while the parent runs.
        held = append if self._context.log.is_shared else None
        if not (self._hand_over(ending, held) and held):
            append()
        self._free_slot(has_run=not isinstance(ending, Interrupted))

    def _hand_over(self, ending: Ending, append: Callable[[], None] | None) -> bool:
        """The parent's decision must follow the end in the log, so no log lines may be ahead of that."""
        local = self._context.local_owners
        if not (local and isinstance(ending, Returned) and isinstance(ending.result, Ok)):
            return False
        if self._is_stopped or not self._reports.can_end_at_once():
            return False
        return local.hand_over(Success(self._offer.id, self._attempt.ffqn, ending.result, append))

    def _free_slot(self, *, has_run: bool = False) -> None:
        if self._slot is not None:
            self._context.slots.free(self._slot, has_run=has_run)
            self._slot = None
            self._on_room()

    def _begin_renewing(self) -> None:
        self._lease = self._context.tasks.create_task(self._hold_lease())

    async def _hold_lease(self) -> None:
        await self._context.renewals.until_refused(self._offer.id, self._start.run.run_id)
        self.stop()

    def _finish(self) -> None:
        self._scheduler.cancel(self._begin_renewing)
        if self._lease is not None:
            self._lease.cancel()
        del self._reports  # It refers back to this object, which would wait for the cycle collector.
        self._on_done(self._start.run.run_id)
