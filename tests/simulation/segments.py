"""Closing segments, as a node on Kafka sees it: it takes a while, and may fail."""

import asyncio

from tekhen.protocol.errors import Unavailable


class SegmentsLink:
    def __init__(self, node):
        self._node, self._world = node, node.world

    async def close_segments(self, filler):
        await asyncio.sleep(self._world.chance.choice([0.01, 1.5]))
        for inbox, pieces in zip(self._world.inboxes, self._world.pieces, strict=True):
            await self._node.cross_network()
            inbox.segment_starts.append(inbox.append(filler))
            pieces.write(pieces.end, b"")
            if self._world.weather.strikes(0.02):
                raise Unavailable("the brokers did not answer")

    async def free_trimmed(self):
        await self._node.cross_network()
