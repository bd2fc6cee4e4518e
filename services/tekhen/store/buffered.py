"""RocksDB behind a write buffer, for state that can be folded again.

Most rows are rewritten several times within milliseconds, and only their last value needs to be stored.
The buffer goes out only on `flush`, as one batch, so a crash loses whole commits.
"""

import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path

from tekhen.disk.rocks import storage_errors
from tekhen.store.sharing import SharingRocks

_BUFFER_KEYS = 2000
_BUFFER_BYTES = 4 << 20


class BufferedRocks(SharingRocks):
    def __init__(self, folder: Path) -> None:
        # A power cut can take one journal's end and spare the next, which RocksDB would apply regardless.
        with storage_errors(folder):
            for later in sorted(folder.glob("*.log"), key=lambda journal: int(journal.stem))[1:]:
                later.unlink()
        super().__init__(folder, is_truth=False)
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
        stored = super().scan(prefix, start, backwards=backwards, below=below)
        if not self._buffer:
            return stored
        newer = {
            key: value
            for key, value in self._buffer.items()
            if key.startswith(prefix)
            and (start is None or (key <= start if backwards else key >= start))
            and (below is None or key < below)
        }
        present = sorted(
            ((key, value) for key, value in newer.items() if value is not None), reverse=backwards
        )
        return heapq.merge(present, (row for row in stored if row[0] not in newer), reverse=backwards)

    def get_flushed(self, key: bytes) -> bytes | None:
        return super().get(key)

    def is_buffered(self, key: bytes) -> bool:
        """`values` reads only what is not."""
        return key in self._buffer

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        written = dict(rows)
        self._buffer.update(written)
        self._bytes_written += sum(map(len, filter(None, written.values())))

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= _BUFFER_KEYS or self._bytes_written >= _BUFFER_BYTES

    def flush(self) -> None:
        if self._buffer:
            super().write(self._buffer.items())
            self._buffer, self._bytes_written = {}, 0
