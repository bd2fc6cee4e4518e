from collections import Counter

import pytest

from tekhen.processor.duties.snapshots import Snapshots
from tekhen.store import restoring, snapshots
from tekhen.store.partition import PartitionStore
from tests.simulation import promises
from tests.simulation.planting import first_violation, plant
from tests.simulation.snapshot_world import SnapshottingWorld

# A function, a piece of its source, what replaces that, and the promises that may catch it.
PLANTED = {
    "the inbox is trimmed below the last snapshot": (
        Snapshots._choose,
        "good[:-1]",
        "good",
        {promises.TWO_SNAPSHOTS},
    ),
    "the record before a snapshot is trimmed too": (
        Snapshots.trim,
        "trim_inbox, base.offset - 1",
        "trim_inbox, base.offset",
        {promises.TWO_SNAPSHOTS},
    ),
    "chunks are not read back": (
        snapshots.check,
        "in found.manifest.chunks",
        "in ()",
        {promises.TWO_SNAPSHOTS},
    ),
    "a snapshot reads rows of a later moment": (
        PartitionStore.pinned_rows,
        "(row for row in chain(*begun))",
        "(row for start, below in ranges for row in self.rocks.scan(b'', start, below=below))",
        {promises.AGREED},
    ),
    "unpublished outputs are left out": (
        PartitionStore.pinned_rows,
        'outputs + b"\\xff"',
        "outputs",
        {promises.AGREED},
    ),
    "a snapshot is loaded over what was there": (
        restoring.load,
        "await store.clear()",
        "pass",
        {promises.AGREED},
    ),
}


@pytest.mark.slow
def test_a_fixed_set_of_seeds_keeps_every_promise_while_inboxes_are_trimmed(caplog):
    caplog.set_level("INFO", "tekhen")
    seen, trims = Counter(), Counter()
    for seed in range(30):
        world = SnapshottingWorld(seed).run()
        assert world.violation is None, world.report(seed)
        seen += world.oracle.seen
        trims[world.is_embedded] += sum(pieces.trims for pieces in world.pieces)
    assert seen["SnapshotTaken", "stale"] and trims[True] and trims[False]
    for said in ("Loaded partition", "no longer has the records", "Falling back"):
        assert said in caplog.text


@pytest.mark.parametrize("bug", PLANTED)
@pytest.mark.slow
def test_a_planted_bug_is_caught(bug, monkeypatch):
    *change, expected = PLANTED[bug]
    plant(monkeypatch, *change)
    seed, world = first_violation(SnapshottingWorld, bug, 200)
    assert world.violation.promise in expected, world.report(seed)
