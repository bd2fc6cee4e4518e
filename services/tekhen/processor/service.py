"""The processor: the partitions that this node owns."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path

from tekhen.formats import ids
from tekhen.formats.events import AttemptStarted, TreeEvent, Verdict
from tekhen.log.streams import Log
from tekhen.processor.observer import Observer
from tekhen.processor.owner import Owner, Shared
from tekhen.processor.responder import Responder
from tekhen.processor.workflows.lane_pool import LanePool, LaneUse
from tekhen.protocol import bounds
from tekhen.protocol.errors import Moved
from tekhen.protocol.local import LocalWorker, OnOutcome
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import Answer, Query
from tekhen.registry.registry import Registry
from tekhen.store.partition import PartitionStore

logger = logging.getLogger(__name__)


class Processor:
    """As `Owners`, it reaches only the partitions on this node."""

    def __init__(
        self,
        folder: Path,
        log: Log,
        registry: Registry,
        lanes: LanePool,
        cron_value_limit: int | None,
        max_backlog: int = bounds.DEFAULT_BACKLOG,
    ) -> None:
        self.partitions = log.partitions
        self.owned: dict[int, Owner] = {}
        self.observer = Observer()
        self._folder = folder
        self._log = log
        self._shared = Shared(log, registry, lanes, self.observer, cron_value_limit, max_backlog)
        self._assigned: frozenset[int] | None = None
        self._reassigned = asyncio.Event()
        self._settled = asyncio.Event()

    def lane_use(self) -> LaneUse:
        return self._shared.lanes.lane_use()

    def assign(self, partitions: frozenset[int]) -> None:
        """Partitions that stay are not disturbed."""
        for number in sorted(partitions ^ (self._assigned or frozenset())) if self._log.is_shared else ():
            change = "Gained" if number in partitions else "Lost"
            logger.info("%s partition %d", change, number, extra={"partition": number})
        self._assigned = partitions
        self._settled.clear()
        self._reassigned.set()

    async def verify_stored(self) -> None:
        """Checks every stored partition against the log, whether or not this node will own it again."""

        async def verify(number: int) -> None:
            with closing(self._open(number)) as store:
                await store.cache.verify()

        async with asyncio.TaskGroup() as tasks:
            for number in range(self.partitions):
                if self._folder_of(number).exists():
                    tasks.create_task(verify(number))

    async def serve(self, owners: Owners, worker: LocalWorker | None) -> None:
        """Requests to other partitions go through `owners`."""
        running: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._reassigned.wait()
                self._reassigned.clear()
                assigned = self._assigned or frozenset()
                if lost := [running.pop(number) for number in running.keys() - assigned]:
                    for task in lost:
                        task.cancel()
                    await asyncio.wait(lost)
                for number in assigned - running.keys():
                    running[number] = tasks.create_task(self._own(number, owners, worker))
                await asyncio.sleep(0)
                if not self._reassigned.is_set():
                    self._settled.set()

    async def _own(self, number: int, owners: Owners, worker: LocalWorker | None) -> None:
        with closing(self._open(number)) as store:
            owner = self.owned[number] = Owner(store, self._shared, owners, worker)
            try:
                await owner.serve()
            finally:
                del self.owned[number]

    def _folder_of(self, number: int) -> Path:
        return self._folder / f"partition-{number}"

    def _open(self, number: int) -> PartitionStore:
        inbox, keeps_outputs = self._log.inbox(number), self._log.outlet is not None
        return PartitionStore(
            self._folder_of(number), inbox, number, self.partitions, keeps_outputs=keeps_outputs
        )

    def why_unready(self) -> str | None:
        if self._assigned is None:
            return "it has not joined its consumer group yet"
        behind = [
            n
            for n in sorted(self._assigned)
            if n not in self.owned or not self.owned[n].responder.is_in_charge
        ]
        return f"it is catching up with partitions {', '.join(map(str, behind))}" if behind else None

    async def wait_until_ready(self) -> None:
        while self.why_unready():
            await self._settled.wait()
            for owner in list(self.owned.values()):
                await owner.responder.has_caught_up_or_left.wait()
            await asyncio.sleep(0)

    def _responder(self, partition: int) -> Responder:
        if partition not in self.owned:
            raise Moved(f"partition {partition} is between owners", maybe_appended=False)
        return self.owned[partition].responder

    async def propose(self, event: TreeEvent) -> Verdict:
        return await self._responder(ids.partition_of(event.id, self.partitions)).propose(event)

    def propose_start(self, start: AttemptStarted, on_outcome: OnOutcome) -> bool:
        owner = self.owned.get(ids.partition_of(start.id, self.partitions))
        if owner is None or not owner.responder.is_in_charge:
            return False
        owner.responder.propose_now(start, on_outcome)
        return True

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        return await self._responder(partition).ask(query)
