"""The worker: takes offers while it has room, and runs those whose start the fold accepts."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from tekhen.core.events import Attempt, AttemptStarted, Ending
from tekhen.core.values import HttpTrace, Logged
from tekhen.log.protocol import Log, Offer, Owners
from tekhen.log.retry import until_answered
from tekhen.log.runs import new_runs
from tekhen.store.registry import Registry
from tekhen.worker.activities import Activities
from tekhen.worker.attempt import RunningAttempt
from tekhen.worker.slots import Slot, Slots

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
        self._running: set[RunningAttempt] = set()
        self._is_serving = False
        self._draining = False
        self._hands_back = False
        self._tasks = asyncio.TaskGroup()

    @property
    def attempts(self) -> int:
        return len(self._attempts)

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
        self._hands_back = True
        for running in self._running:
            running.stop()
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_DRAIN_S)

    def _fill_slots(self) -> None:
        for slot in () if self._draining else self._slots.fill():
            self._begin(slot)

    def _begin(self, slot: Slot) -> None:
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
        verdict = await until_answered(lambda: self._owners.propose(start))
        if verdict.attempt is None:
            self._free_slot(slot)
            return
        running = RunningAttempt(self._log, self._owners, offer.id, start.run.run_id, self._tasks)
        if self._hands_back:  # Its start was accepted too late.
            running.stop()
        self._running.add(running)
        try:
            await running.carry_out(partial(self._run, slot, verdict.attempt), partial(self._free_slot, slot))
        finally:
            self._running.remove(running)

    def _run(
        self,
        slot: Slot,
        attempt: Attempt,
        on_lines: Callable[[Sequence[Logged]], None],
        traces: list[HttpTrace],
    ) -> Awaitable[Ending]:
        return self._slots.in_turn(
            slot, partial(self._activities.run, slot.offer.id, attempt, on_lines, traces)
        )
