"""Closing segments, as a node on Kafka sees it: it takes a while, and may fail."""

import asyncio

from tekhen.log.erasing import SegmentsOpen
from tekhen.protocol.errors import Unavailable

_SEGMENT_MS = 6 * 3_600_000


class SegmentsLink:
    def __init__(self, node):
        self._node, self._world = node, node.world

    async def close_segments(self, filler):
        await asyncio.sleep(self._world.chance.choice([0.01, 1.5]))
        for inbox, pieces in zip(self._world.inboxes, self._world.pieces, strict=True):
            await self._node.cross_network()
            offset = inbox.append(filler)
            age_ms = inbox.records[offset].time_ms - inbox.records[inbox.segment_starts[-1]].time_ms
            if self._world.may_close_segments or age_ms > _SEGMENT_MS:
                inbox.segment_starts.append(offset)
            pieces.write(pieces.end, b"")
            if self._world.weather.strikes(0.02):
                raise Unavailable("the brokers did not answer")
        return None if self._world.may_close_segments else SegmentsOpen("an ACL is missing", _SEGMENT_MS)

    async def free_trimmed(self):
        await self._node.cross_network()
