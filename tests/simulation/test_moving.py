from collections import Counter

import pytest

from tekhen.node.moving import cut
from tekhen.store.repartitioning import jobs, rows
from tests.simulation import promises
from tests.simulation.moving_world import ONE_MOMENT, MovingWorld
from tests.simulation.planting import first_violation, plant

PLANTED = {
    "one look at the ends is believed": (cut._standstill, "!= before", "is None", {ONE_MOMENT}),
    "unpublished outputs stay behind": (
        rows.repartition,
        "product(old, OUTPUT_TOPICS)",
        "()",
        {promises.PUBLISHED},
    ),
    "a job forgets how far it has come": (
        jobs._ids_left,
        "part.tally.handled <= position",
        "0 <= position",
        {promises.JOB_ONCE},
    ),
}


@pytest.mark.slow
def test_a_fixed_set_of_seeds_keeps_every_promise_across_moves():
    seen = Counter()
    for seed in range(20):
        world = MovingWorld(seed).run()
        assert world.violation is None, world.report(seed)
        seen += world.oracle.seen
    assert {"a cut", "a move", "a job moves after its listing"} - seen.keys() == set()


@pytest.mark.parametrize("bug", PLANTED)
@pytest.mark.slow
def test_a_planted_bug_is_caught(bug, monkeypatch):
    *change, expected = PLANTED[bug]
    plant(monkeypatch, *change)
    seed, world = first_violation(MovingWorld, bug, 200)
    assert world.violation.promise in expected, world.report(seed)
