"""The story with deletions, in which even the smallest values are shared. Each write to a disk is checked."""

from unittest.mock import patch

import cramjam
from msgspec import msgpack

from tekhen.store import large_values, sharing
from tests.simulation.deletion_world import DeletingWorld
from tests.simulation.disk import MemoryRocks
from tests.simulation.promises import SHARED, Violation

_TREE_BYTES = len("tE_") + 26
_LETTERS = (b"e", b"r", b"V")


class SharingWorld(DeletingWorld):
    story = "sharing"

    def _fakes(self):
        write, set_row = MemoryRocks.write, MemoryRocks._set

        def write_and_check(memory, rows):
            rows = list(rows)
            write(memory, rows)
            self.values_written += sum(bool(row) and sharing._letter(key) == b"V" for key, row in rows)
            for tree in sorted({key[:_TREE_BYTES] for key, _ in rows if sharing._letter(key) in _LETTERS}):
                if fault := _fault(memory, tree):
                    self.fail(Violation(SHARED, f"{memory.folder}, {tree}: {fault}"))

        def set_outside_the_digest(memory, key, row):
            """Of a half-removed tree, a node that starts from a snapshot has only the values still in use."""
            digest, old = memory.digest, set_row(memory, key, row)
            if sharing._letter(key) == b"V":
                memory.digest = digest
            return old

        self.values_written = 0
        yield from super()._fakes()
        yield patch.multiple(large_values, LARGE_BYTES=1, _LARGE_REST_BYTES=1)
        yield patch.object(sharing, "LARGE_BYTES", 1)
        yield patch.multiple(MemoryRocks, write=write_and_check, _set=set_outside_the_digest)


def _fault(memory, tree):
    rows = [row for letter in (b"e", b"r") for _, row in memory.scan(tree + letter)]
    values = {key[_TREE_BYTES + 1 :]: value for key, value in memory.scan(tree + b"V")}
    if values and not rows:
        return "values have outlasted the history"
    wanted = [row[1:] for row in rows if row[:1] == sharing._CUT]
    wanted += [bytes(cramjam.zstd.decompress(value)) for value in values.values() if value]
    digests = {piece[0] for each in wanted for piece in msgpack.decode(each) if isinstance(piece, list)}
    return "a value is missing" if digests - values.keys() else None
