"""The same story, with snapshots and trims all through it, and more nodes that lose their disks."""

import asyncio

from tests.simulation import snapshots
from tests.simulation.world import World


class SnapshottingWorld(World):
    story = "snapshotting"

    def _actions(self):
        return super()._actions() | {self._keep_snapshotting: 4, self._crash: 8, self._overlap: 4}

    async def _keep_snapshotting(self):
        for _ in range(3):
            await snapshots.take_and_trim(self)
            await asyncio.sleep(self.weather.long_delay_s())
