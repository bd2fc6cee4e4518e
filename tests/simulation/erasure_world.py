"""The story of deleting, while operators also compact and delete deployments."""

import asyncio
from contextlib import suppress
from pathlib import Path

from tekhen.config.settings import Gc
from tekhen.formats import events, history, ids
from tekhen.formats.values import Run
from tekhen.protocol import erasures
from tekhen.protocol.errors import Unavailable
from tekhen.registry.deleting import DeploymentSweep, delete_unused
from tests.simulation import promises
from tests.simulation.deletion_world import DeletingWorld
from tests.simulation.erasure_oracle import ErasureOracle
from tests.simulation.nodes import CURRENT, LoneNode, Node
from tests.simulation.programs import DEPLOYMENTS, WORK
from tests.simulation.world import World

_HOURS_BETWEEN_LOOKS = (0, 13, 0, 0, 0, 10, 0, 0)


class _Folder(type(Path())):
    def exists(self):
        return self in CURRENT.get().disk


class _WithFolders:
    """It removes the folders of partitions that it gives up, and ends the deletions that others began."""

    def _assemble(self):
        super()._assemble()
        self.processor._folder, self.processor._remove_files = _Folder(), self._remove_files

    async def _remove_files(self, numbers):
        for number in numbers:
            self.disk.pop(Path(f"partition-{number}"), None)

    async def _live(self):
        sweep = asyncio.create_task(DeploymentSweep(self.registry, self.router, Gc(), self.clock).serve())
        try:
            await super()._live()
        finally:
            sweep.cancel()


class _KafkaNode(_WithFolders, Node):
    pass


class _EmbeddedNode(_WithFolders, LoneNode):
    pass


class ErasingWorld(DeletingWorld):
    story = "erasing"
    new_oracle = ErasureOracle

    def __init__(self, seed):
        super().__init__(seed)
        self._new_node = _EmbeddedNode if self.is_embedded else _KafkaNode
        self.may_close_segments = self.is_embedded or self.chance.random() < 0.7
        if self.chance.random() < 0.6:  # Retention would leave operators little to delete.
            self.gc = Gc(tombstone_max_age=self.gc.tombstone_max_age)

    def _actions(self):
        own = {self._compact: 6, self._delete_deployment: 4, self._serve_webhook_late: 2, self._deploy: 3}
        return super()._actions() | own | {self._run_a_day_ahead: int(self.may_close_segments)}

    def _rebalance(self, untold=None):
        """A node is a standby of some of the others' partitions, and at first of those that it finds."""
        super()._rebalance(untold)
        for node in self.nodes.values():
            if node is not untold:
                processor, everything = node.processor, range(self.partitions)
                found = {
                    n for n in everything if Path(f"partition-{n}") in node.disk
                } - processor.replicas.keys()
                chosen = {n for n in everything if self.chance.random() < 0.6}
                processor.assign(processor._assigned, frozenset(chosen | found) - processor._assigned)

    async def _compact(self):
        if self.chance.random() < 0.3:  # The rows of a run that has just ended stay until it is published.
            await self._terminate(root := ids.root_id(self._pick()))
            await self._ask(events.DeleteRequested(root, self.gc.tombstone_max_age.total_ms))
        elif self.chance.random() < 0.7:
            await self._delete()
        deleted = self.oracle.note_deleted(self)
        node = self._some_node()
        compacting = node.spawn(erasures.compact(node.router))
        while not (compacting.done() or node.is_dead):
            await asyncio.wait([compacting], timeout=1)
        if not node.is_dead and not compacting.result().problems:
            self.oracle.check_erased(
                self, deleted._replace(may_be_on_brokers=bool(compacting.result().warning))
            )

    async def _delete_deployment(self):
        """With no look beforehand at whether it is in use."""
        if self.chance.random() < 0.5:
            await self._deploy()

        async def delete(node):
            await node.registry.catch_up()
            with suppress(Unavailable):
                await delete_unused(node.registry, node.router, list(node.registry.stored))

        await self._through_a_node(delete)

    async def _serve_webhook_late(self):
        """Its deployment is replaced, and perhaps deleted, before its first report."""
        root, deployment = self._new_root(), self.chance.choice(DEPLOYMENTS)
        deployment_id = f"Dep_{root[2:]}"

        async def apply(node):
            await node.registry.store_as(deployment_id, deployment, None)
            if deployment_id not in node.registry.deleted:
                await node.registry.activate(deployment_id)

        await self._through_a_node(apply)
        await self._deploy()
        deleting = asyncio.create_task(self._delete_deployment())
        await asyncio.wait([deleting], timeout=self.chance.choice([0.01, 0.03, 10]))
        handler = events.WebhookHandler(Run("gateway", root), deployment_id, "hook", "digest", 30_000, 1000)
        ask = self.chance.choice([None, history.ChildRequest("o:1", 1, WORK, "[1]")])
        await self._ask(events.WebhookReported(root, 1, handler, ask=ask))
        await deleting

    async def _story(self):
        """Then most of a day passes, and nobody compacts."""
        await World._story(self)
        await asyncio.sleep(10)  # for appends that are still on their way
        for hours in _HOURS_BETWEEN_LOOKS:
            self.log_clock_offset_s += hours * 3600
            for node in self.nodes.values():
                node.clock_offset_s = self.log_clock_offset_s
            await asyncio.sleep(70)
            if not (left := self.oracle.traces(self, self.oracle.note_deleted(self))):
                break
        promises.require(not left, promises.ERASED_IN_A_DAY, left)
        begun = [node.registry.begun_deletions for node in self.nodes.values()]
        promises.require(not any(begun), promises.LIVE, f"the deletions {begun}")
