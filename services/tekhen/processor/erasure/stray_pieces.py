"""A former owner that was cut off can go on writing a snapshot from before an erasure, unrecorded."""

import asyncio

from tekhen.formats.fold.snapshots import recorded
from tekhen.log.snapshots import SnapshotSource
from tekhen.protocol.retry import until_answered
from tekhen.store.partition import PartitionStore
from tekhen.store.snapshots import open_recorded


class StrayPieces:
    def __init__(self, store: PartitionStore, source: SnapshotSource, turn: asyncio.Lock) -> None:
        """`turn` is held while this node takes a snapshot."""
        self._store = store
        self._source = source
        self._turn = turn
        self._end_without_any = 0

    async def are_there(self) -> bool:
        """Among or after the pieces of the last two snapshots."""
        async with self._turn:
            last_two = [each.snapshot for each in recorded(self._store.state())[-2:]]
            end = (await until_answered(self._source.span)).end
            if last_two and end != self._end_without_any:
                manifests = [(await open_recorded(self._source, each)).manifest for each in last_two]
                own = len(manifests) + sum(
                    len(chunk.positions) for each in manifests for chunk in each.chunks
                )
                if own < end - last_two[0].first_position:
                    return True
            self._end_without_any = end
            return False
