"""What counts as the start of a workflow whose function is paused."""

from tekhen.formats import events
from tekhen.formats.fold.function_pauses import REFUSAL
from tests.formats.fold.world import World
from tests.formats.scenarios import LINE, deploy, start


def test_an_upgrade_does_not_start_a_workflow():
    world = World()
    run = start(world)
    world.apply(events.FunctionsPaused(5, True, ()))
    assert world.apply(events.UpgradeRequested(run, "", deploy(world))).succeeded
    assert world.decide(run, LINE) == REFUSAL
    world.apply(events.FunctionsPaused(6, False, ()))
    assert world.decide(run, LINE).succeeded
