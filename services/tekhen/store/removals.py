"""The trees that have been deleted and still have rows."""

from collections.abc import Iterator

from tekhen.formats.rows import Tombstone
from tekhen.formats.tables import KEPT_WITH_TOMBSTONE, TOMBSTONES, tree_prefix, tree_table
from tekhen.store import expiry_indexes
from tekhen.store.buffered import BufferedRocks


class Removals(dict[str, int]):
    """The time of each one's deletion, by root."""

    def __init__(self, rocks: BufferedRocks) -> None:
        self._rocks = rocks
        # By a tree's prefix, the first key that is left. RocksDB would step over each removed one again.
        self._first_keys: dict[bytes, bytes] = {}
        for key, _ in rocks.scan(expiry_indexes.REMOVALS):
            self._add(TOMBSTONES.decode(rocks.get(TOMBSTONES.key(key[1:].decode())) or b""))

    def _add(self, tombstone: Tombstone) -> None:
        self[tombstone.id] = tombstone.deleted_us
        self._first_keys[tree_prefix(tombstone.id)] = tree_prefix(tombstone.id)

    def note(self, stored: bytes | None, after: Tombstone | None) -> Iterator[tuple[bytes, bytes | None]]:
        """Returns the writes to the indexes."""
        before = TOMBSTONES.decode(stored) if stored else None
        if before is not None and before.has_rows:
            del self[before.id], self._first_keys[tree_prefix(before.id)]
        if after is not None and after.has_rows:
            self._add(after)
        return expiry_indexes.tombstone_writes(before, after)

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """For the fold. It may leave out the rows that stay of a deleted tree."""
        start = self._first_keys.get(prefix)
        is_looking = start is not None
        for key, value in self._rocks.scan(prefix, start, below=prefix + b"\xff" * 9):
            if is_looking and tree_table(key) not in KEPT_WITH_TOMBSTONE:
                self._first_keys[prefix], is_looking = key, False
            yield key, value
