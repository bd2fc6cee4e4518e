"""The worker: takes offers while it has room, and runs those whose start the fold accepts."""

import asyncio
from collections import Counter, OrderedDict

from ulid import ULID

from tekhen.core.events import Attempt, AttemptStarted, Ending
from tekhen.core.values import Run
from tekhen.log.protocol import Log, Offer, Owners
from tekhen.log.retry import until_answered
from tekhen.sandbox.jobs import ActivityJob
from tekhen.sandbox.supervisor import Sandbox
from tekhen.store.registry import Registry
from tekhen.worker.attempt import RunningAttempt

# On an orderly stop, attempts get this long to end by themselves, and as long again to be reported.
_DRAIN_S = 1.5


class Worker:
    def __init__(
        self,
        sandbox: Sandbox,
        registry: Registry,
        log: Log,
        owners: Owners,
        executor_id: str,
        *,
        slots: int | None,
    ) -> None:
        self._sandbox = sandbox
        self._registry = registry
        self._log = log
        self._owners = owners
        self._executor_id = executor_id
        self._slots = slots
        self._running: Counter[str] = Counter()  # by function
        self._has_room = asyncio.Event()
        # Offers of functions that are at their instance limit. They hold no slot.
        self._held_back: dict[str, OrderedDict[str, Offer]] = {}
        self._attempts: set[asyncio.Task[None]] = set()
        self._code: set[asyncio.Task[Ending]] = set()
        self._draining = False
        self._tasks = asyncio.TaskGroup()

    async def serve(self) -> None:
        async with self._tasks:
            while True:
                await self._wait_for_room()
                offer = await self._log.offers.take()
                await self._wait_for_room()
                limit = self._registry.instance_limit(offer.ffqn)
                if limit is not None and self._running[offer.ffqn] >= limit:
                    self._held_back.setdefault(offer.ffqn, OrderedDict())[offer.id] = offer
                else:
                    self._begin(offer)

    async def _wait_for_room(self) -> None:
        while self._draining or (self._slots is not None and self._running.total() >= self._slots):
            self._has_room.clear()
            await self._has_room.wait()

    async def drain(self) -> None:
        """Takes no more offers, and hands back what does not end soon, so that no lease has to lapse."""
        self._draining = True
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_DRAIN_S)
        for code in self._code:
            code.cancel()
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_DRAIN_S)

    def _begin(self, offer: Offer) -> None:
        self._running[offer.ffqn] += 1
        task = self._tasks.create_task(self._attempt(offer))
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)

    def _free_slot(self, ffqn: str) -> None:
        self._running[ffqn] -= 1
        if self._held_back.get(ffqn) and not self._draining:
            self._begin(self._held_back[ffqn].popitem(last=False)[1])
        else:
            self._has_room.set()

    async def _attempt(self, offer: Offer) -> None:
        start = AttemptStarted(offer.id, offer.version, Run(self._executor_id, f"Run_{ULID()}"))
        verdict = await until_answered(lambda: self._owners.propose(start))
        if verdict.attempt is None:
            self._free_slot(offer.ffqn)
            return
        running = RunningAttempt(self._log, self._owners, offer.id, start.run.run_id)
        code = self._tasks.create_task(self._run_code(offer.id, verdict.attempt, running))
        self._code.add(code)
        code.add_done_callback(self._code.discard)
        ending = await running.attend(code)
        self._free_slot(offer.ffqn)
        await running.report(ending)

    async def _run_code(self, activity_id: str, attempt: Attempt, running: RunningAttempt) -> Ending:
        job = ActivityJob(
            execution_id=activity_id,
            deployment=await self._registry.load(attempt.deployment_id),
            ffqn=attempt.ffqn,
            params=attempt.params,
            time_limit_ms=attempt.time_limit_ms,
            value_limit=attempt.value_limit,
        )
        return await self._sandbox.run_activity(job, running.add_lines)
