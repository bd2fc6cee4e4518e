"""How long an activity waits, and when it stops trying."""

from hypothesis import given
from hypothesis import strategies as st

from tekhen.formats import events, limits
from tekhen.formats.fold.backoffs import wait_ms
from tekhen.formats.values import Err, When
from tests.formats.fold.world import DAY_MS, QUICK, WORK, World
from tests.formats.outage_scenarios import FAILED, attempt, configured, workflows_paused_on_a_bug
from tests.formats.scenarios import deploy, start


def activity_with(**settings):
    deploy(world := World(), configured(WORK, **settings))
    return world, start(world, WORK)


def test_waits_grow_by_the_factor_up_to_the_limit_and_retries_can_be_unlimited():
    world, activity = activity_with(max_retries=None, retry_backoff_percent=150, retry_max_backoff_ms=400)
    assert [attempt(world, activity, FAILED) for _ in range(7)] == [100, 150, 225, 337, 400, 400, 400]


@QUICK
@given(st.integers(100, 10_000), st.integers(1, 100), st.integers(1, 2**40))
def test_jitter_spreads_activities_within_its_share(percent, jitter, failures):
    settings = {"retry_backoff_ms": 10_000, "retry_backoff_percent": percent}
    full_ms = wait_ms(configured(WORK, **settings), "E_1", failures)
    function = configured(WORK, retry_jitter_percent=jitter, **settings)
    waits = {wait_ms(function, f"E_{number}", failures) for number in range(10)}
    assert len(waits) > 5
    assert full_ms * (100 - jitter) / 100 <= min(waits) <= max(waits) <= full_ms <= DAY_MS


def test_postponements_are_bounded_in_length_and_in_number(monkeypatch):
    monkeypatch.setattr(limits, "POSTPONEMENTS", 2)
    world, activity = activity_with(max_retries=1)
    endings = [events.Returned(Err(), When(in_ms=ms)) for ms in (9 * DAY_MS, 5, 5, 5)]
    assert [attempt(world, activity, ending) for ending in endings] == [DAY_MS, 5, 100, None]
    assert world.execution(activity).outcome == "err"


def test_unpausing_gives_a_fresh_set_of_retries():
    world, activity = activity_with(max_retries=2, on_failure="pause")
    for _ in range(2):
        assert [attempt(world, activity, FAILED) for _ in range(3)] == [100, 200, None]
        assert world.apply(events.UnpauseRequested(activity)).succeeded


def test_unpausing_tries_an_upgrade_that_had_failed_again():
    workflows_paused_on_a_bug(world := World())
    fixed = world.execution(world.inbox[-1][0].id)
    assert (fixed.deployment_id, fixed.outcome) == ("Dep_100", "ok")
