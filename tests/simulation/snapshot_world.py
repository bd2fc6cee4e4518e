"""The same story, with snapshots and trims all through it, and more nodes that lose their disks."""

import asyncio

from tests.simulation import snapshots
from tests.simulation.world import World


class SnapshottingWorld(World):
    story = "snapshotting"

    def _actions(self):
        return super()._actions() | {
            self._keep_snapshotting: 3,
            self._trim_past_a_node: 2,
            self._crash: 8,
            self._overlap: 4,
        }

    async def _keep_snapshotting(self):
        for _ in range(3):
            await snapshots.take_and_trim(self)
            await asyncio.sleep(self.weather.long_delay_s())

    async def _trim_past_a_node(self):
        node = self._some_node()
        self.note(node.name, "is cut off")
        node.connected.clear()
        self._rebalance(untold=node)
        await asyncio.sleep(0.2)
        await self._keep_snapshotting()
        if not node.is_dead:
            node.connected.set()
