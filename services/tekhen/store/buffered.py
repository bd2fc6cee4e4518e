"""RocksDB behind a write buffer, for state that can be folded again.

Most rows are rewritten several times within milliseconds, and only their last value needs to be stored.
The buffer goes out as one batch, so a crash loses whole commits, the newest first.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tekhen.log.rocks import Rocks

_BUFFER_KEYS = 2000
_BUFFER_BYTES = 4 << 20


class BufferedRocks(Rocks):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, is_truth=False)
        self.before_flush: list[Callable[[], None]] = []  # These may `add` rows.
        self._buffer: dict[bytes, bytes | None] = {}
        self._bytes_written = 0

    def get(self, key: bytes) -> bytes | None:
        return self._buffer[key] if key in self._buffer else super().get(key)

    def scan(
        self,
        prefix: bytes,
        start: bytes | None = None,
        *,
        backwards: bool = False,
        below: bytes | None = None,
    ) -> Iterator[tuple[bytes, bytes]]:
        self.flush()
        return super().scan(prefix, start, backwards=backwards, below=below)

    def add(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        """As `write`, but never flushes."""
        written = dict(rows)
        self._buffer.update(written)
        self._bytes_written += sum(map(len, filter(None, written.values())))

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        self.add(rows)
        if len(self._buffer) >= _BUFFER_KEYS or self._bytes_written >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._buffer:
            for prepare in self.before_flush:
                prepare()
            super().write(self._buffer.items())
            self._buffer, self._bytes_written = {}, 0

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._buffer = {}
            super().close()
