"""Scenarios of who owns a partition."""

from tekhen.formats.events import OwnerChanged, OwnerQuestioned
from tests.formats.scenarios import scenario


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
