"""RocksDB in memory, with a digest of its content, and crashes that lose the newest writes."""

import asyncio
from collections import deque

from sortedcontainers import SortedDict

from tekhen.disk.rocks import Rocks
from tekhen.store.buffered import BufferedRocks

_UNSYNCED_WRITES = 20


class MemoryRocks:
    def __init__(self, folder):
        self.folder = folder
        self.digest = 0
        self.overwritten = []  # the keys and values that only a purge removes from the files
        self.purge_number = 0
        self.on_write = lambda _rocks: None
        self.on_sync = lambda _rocks: None
        self._rows = SortedDict()
        self._undo = deque(maxlen=_UNSYNCED_WRITES)
        self.get = self._rows.get

    def scan(self, prefix, start=None, *, backwards=False, below=None):
        low, high = (prefix, start) if backwards else (start or prefix, None)
        keys = self._rows.irange(low, high or prefix + b"\xff" * 9, reverse=backwards)
        return iter([(key, self._rows[key]) for key in keys if below is None or key < below])

    def write(self, rows):
        self._undo.append([(key, self._set(key, value)) for key, value in rows])
        self.on_write(self)

    def sync(self):
        self._undo.clear()
        self.on_sync(self)

    def _set(self, key, value):
        old = self._rows.get(key)
        if old is not None:
            self.digest ^= hash((key, old))
            self.overwritten.append((key, old))
        if value is None:
            self._rows.pop(key, None)
        else:
            self._rows[key] = value
            self.digest ^= hash((key, value))
        return old

    def after_crash(self, lost_writes):
        """A copy, since the dead process's tasks still hold this one while they unwind."""
        survivor = MemoryRocks(self.folder)
        survivor._rows.update(self._rows)
        survivor.digest = self.digest
        survivor.overwritten, survivor.purge_number = self.overwritten.copy(), self.purge_number
        for undo in list(reversed(self._undo))[:lost_writes]:
            for key, old in reversed(undo):
                survivor._set(key, old)
        return survivor


class OnMemory(Rocks):
    """Stands in for `Rocks`, on whatever `find` gives for its folder."""

    find = MemoryRocks

    def __init__(self, folder, *, is_truth=True):
        self.folder, self.memory = folder, OnMemory.find(folder)

    def get(self, key):
        return self.memory.get(key)

    def pinned_get(self):
        return dict(self.memory.scan(b"")).get

    def scan(self, *arguments, **options):
        return self.memory.scan(*arguments, **options)

    def values(self, prefix, start, count):
        return [value for _, value in self.memory.scan(prefix, start)][:count]

    def write(self, rows):
        self.memory.write(rows)

    def write_in_bulk(self, rows):
        self.memory.write(rows)

    def finish_bulk(self):
        pass

    def delete_range(self, start, below, rows):
        self.memory.write([*((key, None) for key, _ in self.memory.scan(b"", start, below=below)), *rows])

    async def compact(self, start, below):
        pass

    @property
    def purge_number(self):
        return self.memory.purge_number

    async def purge(self, number=0):
        overwritten = len(self.memory.overwritten)
        await asyncio.to_thread(self.memory.sync)
        del self.memory.overwritten[:overwritten]
        self.memory.purge_number = number

    def sync(self):
        self.memory.sync()

    def close(self):
        pass


class BufferedOnMemory(BufferedRocks, OnMemory):
    """The real buffer."""
