"""Shares a node's lanes among its runnable workflows.

A waiting workflow stays parked in its lane. When lanes run short, the one parked longest is evicted, and
is replayed when it can go on. Code that computes for long without a decision gets half of the lanes at
most, so that endless loops cannot stop everything else.
"""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.rows import Execution
from tekhen.processor.workflows.session import Home, Stay
from tekhen.processor.workflows.upgrading import upgrade_if_due
from tekhen.protocol.offers import Offer
from tekhen.protocol.runs import new_runs
from tekhen.registry.registry import Registry
from tekhen.sandbox.supervisor import Sandbox

# A lane is safe from eviction for a time that grows with its history. Replay then takes a bounded share of
# the time, where evicting at every step would make long workflows quadratic.
_GRACE_S_PER_ENTRY = 0.0005
_LONGEST_GRACE_S = 2.0
# While others wait, a workflow that never blocks gives up its lane after this long.
_TURN_S = 2.0


class LaneUse(NamedTuple):
    running: int
    parked: int
    limit: int | None
    waiting: int  # runnable workflows without a lane
    replays: int
    replayed_entries: int


class Workflows:
    def __init__(
        self, sandbox: Sandbox, registry: Registry, executor_id: str, *, lanes: int | None, keep_parked: bool
    ) -> None:
        self.start_early: Callable[[Offer], None] = lambda _: None  # set by a node that has a worker
        self._sandbox = sandbox
        self._registry = registry
        self._runs = new_runs(executor_id)
        self._lanes = lanes
        self._keep_parked = keep_parked
        self._replays = self._replayed_entries = 0
        self._stays: dict[str, tuple[Stay, asyncio.Task[None]]] = {}
        self._stays_by_function: Counter[str] = Counter()
        self._evictable_at: OrderedDict[str, float] = OrderedDict()  # of the parked, longest first
        # Runnable workflows without a lane. Functions take turns, so a flood of one does not starve the rest.
        self._queued: OrderedDict[str, OrderedDict[str, Home]] = OrderedDict()
        self._may_admit = asyncio.Event()
        self._computing: set[str] = set()  # those that may compute for long, until their next decision
        self._set_aside: OrderedDict[str, tuple[str, Home]] = OrderedDict()  # waiting to be among them

    def lane_use(self) -> LaneUse:
        parked = len(self._evictable_at)
        waiting = sum(map(len, self._queued.values())) + len(self._set_aside)
        running = len(self._stays) - parked
        return LaneUse(running, parked, self._lanes, waiting, self._replays, self._replayed_entries)

    def follow(self, home: Home, workflow: Execution) -> None:
        """Acts on a workflow's committed state."""
        if workflow.id in self._stays:
            stay, _ = self._stays[workflow.id]
            if not stay.follow(workflow):
                self._evict(workflow.id)
            elif stay.is_runnable:
                self._evictable_at.pop(workflow.id, None)
        elif owed(workflow) is not Effect.RUN_WORKFLOW:
            self._set_aside.pop(workflow.id, None)
        elif workflow.id not in self._set_aside:
            self._enqueue(workflow.id, workflow.ffqn, home)

    def _enqueue(self, workflow_id: str, ffqn: str, home: Home) -> None:
        self._queued.setdefault(ffqn, OrderedDict())[workflow_id] = home
        self._may_admit.set()

    def leave(self, home: Home) -> None:
        """Forgets the workflows of a partition that this node no longer owns."""
        self._set_aside = OrderedDict(item for item in self._set_aside.items() if item[1][1] is not home)
        for workflow_id in [key for key, (stay, _) in self._stays.items() if stay.home is home]:
            self._release(workflow_id)
        for ffqn, queue in list(self._queued.items()):
            for workflow_id in [key for key, its_home in queue.items() if its_home is home]:
                del queue[workflow_id]
                self._end_computing(workflow_id)
            if not queue:
                del self._queued[ffqn]

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._may_admit.clear()
                now = time.monotonic()
                while self._admit_next(tasks):
                    pass
                # Lanes that were evictable already are of no use to those still queued.
                graces_s = [at - now for at in self._evictable_at.values() if at > now and self._queued]
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(graces_s, default=None)):
                        await self._may_admit.wait()

    def _admit_next(self, tasks: asyncio.TaskGroup) -> bool:
        ffqn = next((ffqn for ffqn in list(self._queued) if self._make_room(ffqn)), None)
        if ffqn is None:
            return False
        queue = self._queued.pop(ffqn)
        workflow_id, home = queue.popitem(last=False)
        if queue:
            self._queued[ffqn] = queue
        workflow = home.store.execution(workflow_id)
        if workflow is not None and owed(workflow) is Effect.RUN_WORKFLOW:
            stay = Stay(home, workflow, next(self._runs), self.start_early)
            self._stays[workflow_id] = (stay, tasks.create_task(self._host(stay)))
            self._stays_by_function[ffqn] += 1
            if workflow.head:
                self._replays += 1
                self._replayed_entries += workflow.version + 1
        else:
            self._end_computing(workflow_id)
        return True

    def _make_room(self, ffqn: str) -> bool:
        limit = self._registry.instance_limit(ffqn)
        at_own_limit = limit is not None and self._stays_by_function[ffqn] >= limit
        if not at_own_limit and (self._lanes is None or len(self._stays) < self._lanes):
            return True
        now = time.monotonic()
        for workflow_id, evictable_at in self._evictable_at.items():
            if evictable_at <= now and (
                not at_own_limit or self._stays[workflow_id][0].workflow.ffqn == ffqn
            ):
                self._release(workflow_id)
                return True
        return False

    async def _host(self, stay: Stay) -> None:
        if not await upgrade_if_due(stay, self._sandbox, self._registry):
            deployment = await self._registry.load(stay.deployment_id)
            on_pause = partial(self._keeps_lane, time.monotonic())
            await stay.serve(self._sandbox, deployment, on_pause, self._begin_computing)
        if stay.is_held:
            self._release(stay.workflow.id)
        else:
            self._evict(stay.workflow.id)

    def _begin_computing(self, stay: Stay) -> None:
        workflow = stay.workflow
        if self._lanes is None or workflow.id in self._computing:
            return
        if workflow.id not in self._stays or self._stays[workflow.id][0] is not stay:
            return  # It has just been evicted.
        if len(self._computing) < max(1, self._lanes // 2):
            self._computing.add(workflow.id)
        else:
            self._release(workflow.id)
            self._set_aside[workflow.id] = (workflow.ffqn, stay.home)

    def _end_computing(self, workflow_id: str) -> None:
        if workflow_id in self._computing:
            self._computing.remove(workflow_id)
            if self._set_aside:
                next_id, (ffqn, home) = self._set_aside.popitem(last=False)
                self._computing.add(next_id)
                self._enqueue(next_id, ffqn, home)

    def _keeps_lane(self, admitted_at: float, stay: Stay) -> bool:
        now = time.monotonic()
        self._end_computing(stay.workflow.id)
        if not self._keep_parked:
            return False
        if stay.is_runnable:
            return (
                not self._queued or now - admitted_at < _TURN_S + _GRACE_S_PER_ENTRY * stay.workflow.version
            )
        grace_s = min(_GRACE_S_PER_ENTRY * stay.workflow.version, _LONGEST_GRACE_S)
        self._evictable_at[stay.workflow.id] = now + grace_s
        if self._queued:
            self._may_admit.set()
        return True

    def _evict(self, workflow_id: str) -> None:
        stay = self._release(workflow_id)
        self.follow(stay.home, stay.workflow)

    def _release(self, workflow_id: str) -> Stay:
        stay, task = self._stays.pop(workflow_id)
        self._evictable_at.pop(workflow_id, None)
        self._stays_by_function[stay.workflow.ffqn] -= 1
        self._end_computing(workflow_id)
        if task is not asyncio.current_task():
            task.cancel()
        if self._queued:
            self._may_admit.set()
        return stay
