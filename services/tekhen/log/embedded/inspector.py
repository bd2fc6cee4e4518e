"""Read-only inspection of the embedded log."""

from bisect import bisect_left
from collections.abc import Sequence

from tekhen.log.embedded.log import EmbeddedLog
from tekhen.log.inspection import Holders, Member, Membership, RawPage, RawRecord, Span


class EmbeddedInspector:
    def __init__(self, log: EmbeddedLog, this_node: Member) -> None:
        self.this_node = this_node
        self._streams = {
            "inbox": [log.inbox(number) for number in range(log.partitions)],
            "control": [log.control],
        }
        self._log = log
        self.topics = {name: name for name in (*self._streams, "snapshots")}

    async def membership(self) -> Membership:
        partitions = range(len(self._streams["inbox"]))
        return Membership([self.this_node], dict.fromkeys(partitions, Holders(self.this_node.url)))

    async def spans(self, topic: str) -> Sequence[Span]:
        if topic == "snapshots":
            return [await self._log.snapshots(number).span() for number in range(self._log.partitions)]
        return [Span(stream.first_offset, await stream.end()) for stream in self._streams.get(topic, ())]

    async def offset_at(self, topic: str, partition: int, time_ms: int) -> int:
        first, end = (await self.spans(topic))[partition]
        if topic == "snapshots":  # Its pieces have no times.
            return first
        stream = self._streams[topic][partition]
        return bisect_left(range(end), time_ms, first, key=lambda offset: stream.peek(offset, 1)[0].time_ms)

    async def page(self, topic: str, partition: int, offset: int, length: int) -> RawPage:
        if topic == "snapshots":
            piece = await self._log.snapshots(partition).read(offset) if length else None
            return (
                RawPage([], offset)
                if piece is None
                else RawPage([RawRecord(offset, 0, None, piece)], offset + 1)
            )
        stream = self._streams[topic][partition]
        found = stream.peek(offset := max(offset, stream.first_offset), length)
        records = [RawRecord(each.offset, each.time_ms, None, each.payload) for each in found]
        return RawPage(records, offset + len(records))
