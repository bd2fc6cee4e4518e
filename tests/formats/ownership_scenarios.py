"""Scenarios of who owns a partition."""

from tekhen.formats.events import AttemptEnded, AttemptStarted, Interrupted, OwnerChanged, OwnerQuestioned
from tekhen.formats.values import Run
from tests.formats.fold.world import WORK
from tests.formats.scenarios import scenario, start


@scenario(since=2)
def owners_race_answer_and_are_replaced(world):
    for event in [
        OwnerChanged(0, "first", "http://a"),
        OwnerChanged(0, "second", "http://b"),
        OwnerQuestioned(0),
        OwnerQuestioned(1),
        OwnerQuestioned(1),
        OwnerChanged(1, "first", "http://a"),
        OwnerChanged(1, "second", "http://b"),
        OwnerQuestioned(2),
        OwnerChanged(2, "second", "http://b"),
        OwnerChanged(2, "first", "http://a"),
        OwnerQuestioned(3),
        OwnerChanged(3),
        OwnerChanged(5, "first", "http://a"),
        OwnerChanged(4, "first", "http://a"),
        OwnerChanged(5, "second", "http://b"),
    ]:
        world.apply(event)


@scenario(since=2)
def only_the_owner_ends_a_lease(world):
    activity, run = start(world, WORK), Run("Exr_1", "Run_1")
    world.apply(OwnerChanged(0, "first", "http://a"))
    world.apply(AttemptStarted(activity, 0, run))
    world.apply(OwnerChanged(1, "second", "http://b"))
    for owner in ("first", "second"):
        world.apply(AttemptEnded(activity, run.run_id, Interrupted("silent", lost=True), owner=owner))
