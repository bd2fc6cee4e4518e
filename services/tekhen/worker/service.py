"""The worker: takes offers while it has room, and runs those whose start the fold accepts."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from tekhen.formats.events import Attempt, AttemptStarted, Ending
from tekhen.formats.values import HttpTrace, Logged
from tekhen.log.streams import Log
from tekhen.protocol.offers import Offer
from tekhen.protocol.owners import Owners
from tekhen.protocol.retry import until_answered
from tekhen.protocol.runs import new_runs
from tekhen.registry.registry import Registry
from tekhen.sandbox.jobs import Permit
from tekhen.worker.activities import Activities
from tekhen.worker.attempt import RunningAttempt
from tekhen.worker.slots import NO_ROOM, Slot, Slots
from tekhen.worker.starts import Starts

# On an orderly stop, attempts get this long to end by themselves, and as long again to be reported.
_DRAIN_S = 1.5


class Worker:
    def __init__(
        self,
        activities: Activities,
        registry: Registry,
        log: Log,
        owners: Owners,
        executor_id: str,
        *,
        slots: Slots,
    ) -> None:
        self._activities = activities
        self._registry = registry
        self._log = log
        self._owners = owners
        self._runs = new_runs(executor_id)
        self._slots = slots
        self._has_room = asyncio.Event()
        self._attempts: set[asyncio.Task[None]] = set()
        self._starts = Starts(log.partitions, self._free_slot)
        self._running: dict[str, RunningAttempt] = {}  # by run id
        self._is_serving = False
        self._draining = False
        self._tasks = asyncio.TaskGroup()

    @property
    def attempts(self) -> int:
        return len(self._attempts) - self._starts.overdue

    async def serve(self) -> None:
        async with self._tasks:
            self._is_serving = True
            try:
                while True:
                    await self._wait_for_room()
                    offer = await self._log.offers.take()
                    if active := await self._registry.active():
                        self._slots.follow(active.components)
                    if self._registry.can_take(offer):  # Otherwise its owner will offer it again.
                        self._slots.add(offer)
                        self._fill_slots()
            finally:
                self._is_serving = False

    def stop_attempt(self, run_id: str) -> None:
        """Tells of a cancellation that this node has folded, sooner than the attempt's lease would."""
        if running := self._running.get(run_id):
            running.stop()

    def start_early(self, offer: Offer) -> None:
        """Asks to start an activity that this node is about to create, so that both events share a batch.

        Without room it does nothing, and the activity is offered as usual.
        """
        active = self._registry.loaded_active
        if active is not None and self._is_serving and not self._draining:
            self._slots.follow(active.components)
            if self._registry.can_take(offer) and (slot := self._slots.take_now(offer)):
                self._begin(slot)

    async def _wait_for_room(self) -> None:
        while self._draining or not self._slots.has_room:
            self._has_room.clear()
            await self._has_room.wait()

    async def drain(self) -> None:
        """Takes no more offers, and hands back what does not end soon, so that no lease has to lapse."""
        self._draining = True
        self._log.offers.leave()  # or it would be offered what it hands back
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_DRAIN_S)
        for running in self._running.values():
            running.stop()
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_DRAIN_S)

    def _fill_slots(self) -> None:
        for slot in self._slots.fill() if self._is_serving and not self._draining else ():
            self._begin(slot)

    def _begin(self, slot: Slot) -> None:
        if self._starts.sets_aside(slot.offer):
            self._slots.free(slot)
            return
        task = self._tasks.create_task(self._attempt(slot))
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)

    def _free_slot(self, slot: Slot) -> None:
        self._slots.free(slot)
        self._fill_slots()
        self._has_room.set()

    async def _attempt(self, slot: Slot) -> None:
        offer = slot.offer
        start = AttemptStarted(offer.id, offer.version, next(self._runs))
        # Known from now on, since a cancellation can be folded before the start's verdict gets here.
        running = RunningAttempt(self._log, self._owners, offer.id, start.run.run_id, self._tasks)
        self._running[start.run.run_id] = running
        try:
            self._starts.add(slot)
            attempt = (await until_answered(lambda: self._owners.propose(start))).attempt
            if not self._starts.end_in_time(slot):
                await self._go_on_late(offer, attempt, running)
            elif attempt is None:
                self._free_slot(slot)
            else:
                code = partial(self._run, slot, attempt, running, is_late=False)
                await running.carry_out(code, partial(self._free_slot, slot))
        finally:
            del self._running[start.run.run_id]

    async def _go_on_late(self, offer: Offer, attempt: Attempt | None, running: RunningAttempt) -> None:
        """The start has lost its slot, and its lease may have lapsed."""
        slot = None if attempt is None else self._slots.take_now(offer)
        for set_aside in self._starts.end_overdue(offer):
            self._slots.add(set_aside)
        self._fill_slots()
        if attempt is not None and slot is not None:
            code = partial(self._run, slot, attempt, running, is_late=True)
            await running.carry_out(code, partial(self._free_slot, slot))
        elif attempt is not None:
            await running.hand_back(NO_ROOM)

    def _run(
        self,
        slot: Slot,
        attempt: Attempt,
        permit: Permit,
        on_lines: Callable[[Sequence[Logged]], None],
        traces: list[HttpTrace],
        *,
        is_late: bool,
    ) -> Awaitable[Ending]:
        code = partial(self._activities.run, slot.offer.id, attempt, permit, on_lines, traces)
        if is_late or self._slots.must_wait(slot):
            return self._slots.in_turn(slot, partial(_if_still_permitted, permit, code))
        return self._slots.in_turn(slot, code)


async def _if_still_permitted(permit: Permit, code: Callable[[], Awaitable[Ending]]) -> Ending:
    return await permit.renew() or await code()
