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
        self.topics = {name: name for name in self._streams}

    async def membership(self) -> Membership:
        partitions = range(len(self._streams["inbox"]))
        return Membership([self.this_node], dict.fromkeys(partitions, Holders(self.this_node.url)))

    async def spans(self, topic: str) -> Sequence[Span]:
        return [Span(0, await stream.end()) for stream in self._streams.get(topic, ())]

    async def offset_at(self, topic: str, partition: int, time_ms: int) -> int:
        stream = self._streams[topic][partition]
        offsets = range(await stream.end())
        return bisect_left(offsets, time_ms, key=lambda offset: stream.peek(offset, 1)[0].time_ms)

    async def page(self, topic: str, partition: int, offset: int, length: int) -> RawPage:
        found = self._streams[topic][partition].peek(offset, length)
        records = [RawRecord(each.offset, each.time_ms, None, each.payload) for each in found]
        return RawPage(records, offset + len(records))
