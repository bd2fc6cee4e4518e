"""On the embedded log, trimmed records stay in RocksDB's files until those are rewritten."""

from tekhen.disk.rocks import Rocks


class EmbeddedEraser:
    def __init__(self, rocks: Rocks) -> None:
        self._rocks = rocks

    async def close_segments(self, filler: bytes) -> None:
        """It has none: RocksDB can part any two records."""

    async def free_trimmed(self) -> None:
        await self._rocks.purge()
