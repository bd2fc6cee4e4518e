import itertools

from msgspec.structs import replace

from tekhen.core import crons, events, history, ids
from tekhen.core.catalog import Cron
from tekhen.core.events import Code
from tekhen.core.tables import EXECUTIONS, REQUESTS
from tests.core.world import FUNCTIONS, START_MS, WORK, World


def entry_on(partition):
    entries = (Cron("job", WORK, "[]", "@hourly", f"sha256:{number}") for number in itertools.count())
    return next(each for each in entries if ids.partition_of(crons.driver_id(each), 3) == partition)


ENTRY = entry_on(1)
DRIVER = crons.driver_id(ENTRY)


def activation(number, *entries):
    return events.Activated(number, f"Dep_{number + 1}", FUNCTIONS, entries)


def firing(world, next_ms=START_MS + 1000):
    return events.CronFired(DRIVER, world.execution(DRIVER).version, next_ms, 1 << 20)


def started(*entries):
    world = World()
    world.apply(activation(1, *entries))
    return world


def test_a_partition_creates_only_its_own_drivers():
    (driver,) = started(entry_on(0), ENTRY, entry_on(2)).rows(EXECUTIONS)
    assert (driver.id, driver.ffqn, driver.due) == (DRIVER, f"obelisk-cron-{WORK}", True)


def test_two_owners_fire_an_occurrence_once():
    world = started(ENTRY)
    first = firing(world)
    assert [world.apply(each).code for each in (first, first, firing(world))] == [
        Code.ACCEPTED,
        *[Code.STALE] * 2,
    ]
    assert world.apply(events.TimerFired(DRIVER)).code is Code.EARLY
    world.now_ms += 60_000
    world.apply(events.TimerFired(DRIVER))
    assert world.apply(first).code is Code.STALE
    assert world.apply(firing(world, world.now_ms + 1000)).code is Code.ACCEPTED
    assert len({request.id for request in world.rows(REQUESTS)}) == 2


def test_only_the_newest_activation_counts_in_whatever_order_they_come():
    world = World()
    world.apply(activation(2))
    world.apply(activation(1, ENTRY))
    assert world.apply(firing(world)).code is Code.STALE
    world.apply(activation(3, ENTRY))
    assert world.apply(firing(world)).code is Code.ACCEPTED
    assert [request.deployment_id for request in world.rows(REQUESTS)] == ["Dep_4"]


def test_a_paused_driver_fires_when_it_is_unpaused():
    world = started(ENTRY)
    world.apply(events.PauseRequested(DRIVER))
    assert world.apply(firing(world)).code is Code.STALE
    world.apply(events.UnpauseRequested(DRIVER))
    assert world.apply(firing(world)).code is Code.ACCEPTED


def test_a_finished_driver_is_not_made_again():
    world = started(ENTRY)
    world.apply(firing(world, None))
    world.apply(activation(2, ENTRY))
    assert world.execution(DRIVER).outcome == "ok"
    assert world.apply(firing(world)).code is Code.STALE


def test_parameters_above_the_limit_are_refused_in_the_history():
    world = started(ENTRY)
    world.apply(replace(firing(world), value_limit=1))
    step = world.entries(DRIVER)[-1]
    assert isinstance(step, history.Schedule) and "over the limit" in step.refusal.message
    assert world.rows(REQUESTS) == []
