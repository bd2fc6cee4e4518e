"""RocksDB that holds each large value of a tree's histories once, compressed. Its users see whole rows.

The values lie in their tree's key range. Nothing counts references: the values go in the batch that removes
the tree's last history row. Only a cron driver loses rows before that, and its parameters never change.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from tekhen.disk.rocks import Damaged, Rocks
from tekhen.formats.tables import ENTRIES, RESPONSES, tree_prefix
from tekhen.store import large_values
from tekhen.store.large_values import LARGE_BYTES, Cutter

_ANY_ROOT = "E_" + "0" * 26
_TREES = tree_prefix("")
_LETTER_AT = len(tree_prefix(_ANY_ROOT))
_HISTORY_LETTERS = (ENTRIES.letter.encode(), RESPONSES.letter.encode())
_FIRST_ENTRY = ENTRIES.numbered(_ANY_ROOT, 0)[_LETTER_AT:]
# A digest follows it. With none, the key says that the tree has values, which spares other trees a scan.
_VALUES_LETTER = b"V"
_BEFORE_VALUES, _AFTER_VALUES = b"U", b"W"
# Starts a row that has been cut. Neither JSON nor MessagePack starts with it.
_CUT = b"\xc1"

Rows = Iterator[tuple[bytes, bytes]]


def _letter(key: bytes) -> bytes:
    """Empty outside the trees."""
    return key[_LETTER_AT : _LETTER_AT + 1] if key.startswith(_TREES) else b""


class SharingRocks(Rocks):
    def get(self, key: bytes) -> bytes | None:
        row = super().get(key)
        return self._whole(key, row) if row and row[:1] == _CUT else row

    def scan(
        self,
        prefix: bytes,
        start: bytes | None = None,
        *,
        backwards: bool = False,
        below: bytes | None = None,
    ) -> Rows:
        scan = partial(super().scan, prefix, backwards=backwards, below=below)
        if not _TREES.startswith(prefix[:1]) or _letter(prefix) not in (b"", *_HISTORY_LETTERS):
            return scan(start)
        if len(prefix) < _LETTER_AT:
            return self._across_trees(scan(start))
        return self._in_one_tree(scan, start, _BEFORE_VALUES if backwards else _AFTER_VALUES)

    def _across_trees(self, stored: Rows) -> Rows:
        """As of the first row that is taken. A snapshot reads on while trees are removed."""
        get = self.pinned_get()
        for key, row in stored:
            if _letter(key) != _VALUES_LETTER:
                yield key, self._whole(key, row, get) if row[:1] == _CUT else row

    def _in_one_tree(self, scan: Callable[[bytes | None], Rows], start: bytes | None, past: bytes) -> Rows:
        for key, row in scan(start):
            if key[_LETTER_AT : _LETTER_AT + 1] == _VALUES_LETTER:  # A seek, since they may be very many.
                yield from self._in_one_tree(scan, key[:_LETTER_AT] + past, past)
                return
            yield key, self._whole(key, row) if row[:1] == _CUT else row

    def values(self, prefix: bytes, start: bytes, count: int) -> Iterator[bytes]:
        stored = super().values(prefix, start, count)
        return (self._whole(prefix, row) if row[:1] == _CUT else row for row in stored)

    def _whole(self, key: bytes, row: bytes, get: Callable[[bytes], bytes | None] | None = None) -> bytes:
        def read(digest: bytes) -> bytes:
            value = (get or self.get)(key[:_LETTER_AT] + _VALUES_LETTER + digest)
            if value is None:
                raise Damaged(self.folder, f"a large value of the row {key!r} is missing")
            return value

        return large_values.joined(row[1:], read) if _letter(key) in _HISTORY_LETTERS else row

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        batch = dict(rows)
        cutters: defaultdict[bytes, Cutter] = defaultdict(Cutter)
        # A tree's first entry counts too, since one batch may both remove a tree and use its id again.
        may_be_removed: set[bytes] = set()
        for key, row in batch.items():
            is_large = row is not None and len(row) >= LARGE_BYTES
            if (is_large or row is None or key.endswith(_FIRST_ENTRY)) and _letter(key) in _HISTORY_LETTERS:
                tree = key[:_LETTER_AT]
                if row is None or key == tree + _FIRST_ENTRY:
                    may_be_removed.add(tree)
                if row and is_large and (cut := cutters[tree].cut(row)):
                    batch[key] = _CUT + cut
        for tree in may_be_removed:
            batch.update(dict.fromkeys(self._unused_values(tree, batch)))
        for tree, cutter in cutters.items():
            for digest, value in cutter.values.items():
                key = tree + _VALUES_LETTER + digest
                if key in batch or super().get(key) is None:
                    batch[key] = large_values.compressed(value)
                    batch[tree + _VALUES_LETTER] = b""
        super().write(batch.items())

    def write_in_bulk(self, rows: list[tuple[bytes, bytes]]) -> None:
        if large := [row for row in rows if len(row[1]) >= LARGE_BYTES]:
            SharingRocks.write(self, large)  # Not through a subclass's buffer.
            rows = [row for row in rows if len(row[1]) < LARGE_BYTES]
        super().write_in_bulk(rows)

    def _unused_values(self, tree: bytes, batch: Mapping[bytes, object]) -> list[bytes]:
        """The keys of all that are stored, if none of the tree's stored history outlasts the batch."""
        if super().get(tree + _VALUES_LETTER) is None:
            return []
        scan = super().scan

        def keys(letter: bytes) -> Iterator[bytes]:
            return (key for key, _ in scan(tree + letter, below=tree + bytes([letter[0] + 1])))

        if all(key in batch for letter in _HISTORY_LETTERS for key in keys(letter)):
            return list(keys(_VALUES_LETTER))
        return []
