"""The processor: the partitions that this node owns."""

from pathlib import Path

from tekhen.core import ids
from tekhen.core.events import TreeEvent, Verdict
from tekhen.core.queries import Answer, Query
from tekhen.log.protocol import Offers, Owners, Stream, Unavailable
from tekhen.processor.owner import Owner
from tekhen.processor.workflows import Workflows
from tekhen.store.partition import PartitionStore
from tekhen.store.registry import Registry


class Processor:
    """As `Owners`, it reaches only the partitions on this node."""

    def __init__(
        self, folder: Path, partitions: int, registry: Registry, workflows: Workflows, offers: Offers
    ) -> None:
        self.partitions = partitions
        self.owned: dict[int, Owner] = {}
        self._folder = folder
        self._registry = registry
        self._workflows = workflows
        self._offers = offers

    async def own(self, number: int, inbox: Stream, owners: Owners, *, workers_survive: bool) -> None:
        """Serves a partition until cancelled. Its requests to other partitions go through `owners`."""
        store = PartitionStore(self._folder / f"partition-{number}", inbox, number, self.partitions)
        try:
            owner = self.owned[number] = Owner(store, self._registry, self._workflows, self._offers, owners)
            await owner.serve(workers_survive=workers_survive)
        finally:
            self.owned.pop(number, None)
            store.close()

    async def wait_until_in_charge(self) -> None:
        for owner in list(self.owned.values()):
            await owner.in_charge.wait()

    def _owner(self, partition: int) -> Owner:
        if partition not in self.owned:
            raise Unavailable(f"partition {partition} has no owner on this node")
        return self.owned[partition]

    async def propose(self, event: TreeEvent) -> Verdict:
        return await self._owner(ids.partition_of(event.id, self.partitions)).propose(event)

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        return await self._owner(partition).ask(query)
