"""Scenarios of recording snapshots."""

from tekhen.formats import events
from tekhen.formats.snapshots import Snapshot
from tests.formats.scenarios import deploy, scenario


def taken(number, follows, inbox_first=0):
    snapshot = Snapshot(10 * number, f"d{number}", 2 * number, 2 * number + 1, 1000)
    return events.SnapshotTaken(snapshot, follows and f"d{follows}", inbox_first)


@scenario(since=2)
def recorded_snapshots(world):
    deploy(world)
    world.apply(events.Seeded())
    for event in (taken(1, None), taken(1, None), taken(2, 1), taken(3, 1), taken(3, 2, 9), taken(4, 3, 20)):
        world.apply(event)
    for number in range(5, 45):
        world.now_ms += 1000 * (number * 7 % 11) if number < 40 else 0
        world.apply(taken(number, number - 1))
