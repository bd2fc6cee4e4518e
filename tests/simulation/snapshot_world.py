"""The same story, with snapshots and trims all through it, and more nodes that lose their disks."""

import asyncio

from tests.simulation import snapshots
from tests.simulation.world import World


class SnapshottingWorld(World):
    story = "snapshotting"

    def _actions(self):
        return super()._actions() | {self._keep_snapshotting: 4, self._crash: 8, self._overlap: 4}

    async def _keep_snapshotting(self, partition=None):
        for _ in range(3):
            await snapshots.take_and_trim(self, partition)
            await asyncio.sleep(self.weather.long_delay_s())

    async def _see_the_cron_go_on(self):
        """First, a trim overtakes an owner that is cut off. In the storm it seldom stays one for so long."""
        node = self.nodes[self.owners[0]]
        self.note(node.name, "is cut off")
        node.connected.clear()
        self._rebalance(untold=node)
        await asyncio.sleep(0.5)
        await self._keep_snapshotting(0)
        if not node.is_dead:
            node.connected.set()
        await asyncio.sleep(0.5)
        self._rebalance()
        await super()._see_the_cron_go_on()
