import pytest

from tekhen.store.sharing import SharingRocks
from tests.simulation import promises
from tests.simulation.planting import first_violation
from tests.simulation.sharing_world import SharingWorld

unused_values = SharingRocks._unused_values


def as_if_no_row_stayed(rocks, tree, batch):
    return unused_values(rocks, tree, batch | dict(rocks.scan(tree)))


PLANTED = {
    "values stay when their tree goes": lambda *_: [],
    "values go with the first row that is removed": as_if_no_row_stayed,
}


@pytest.mark.slow
def test_a_fixed_set_of_seeds_keeps_every_promise_while_values_are_shared():
    written = 0
    for seed in range(10):
        world = SharingWorld(seed).run()
        assert world.violation is None, world.report(seed)
        written += world.values_written
    assert written > 100


@pytest.mark.parametrize("bug", PLANTED)
@pytest.mark.slow
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(SharingRocks, "_unused_values", PLANTED[bug])
    seed, world = first_violation(SharingWorld, bug, 60)
    assert world.violation.promise == promises.SHARED, world.report(seed)
