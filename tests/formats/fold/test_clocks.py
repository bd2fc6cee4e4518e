from tekhen.formats import events, history, ids
from tekhen.formats.events import VerdictCode
from tekhen.formats.tables import DELAYS, LINES, REQUESTS
from tekhen.formats.values import LogLine, When
from tests.formats.fold.world import DAY_MS, ROOTS, START_MS, WORK, World

ROOT = ROOTS[0]
DELAY = ids.delay_id(ROOT, "g:1", 1)
FIVE_SECONDS = When(in_ms=5000)


def asleep_by_a_wrong_clock(when=FIVE_SECONDS):
    world = World(ROOT)
    world.now_ms += DAY_MS
    sleep = history.JoinSetCreate("g:1"), history.DelayRequest("g:1", 1, when), history.JoinNext("g:1")
    world.decide(ROOT, LogLine("info", "first"), *sleep)
    return world


def reset(world):
    return world.apply(events.TimerReset(DELAY, world.rows(DELAYS)[0].set_us))


def test_a_sleep_starts_anew_once_the_clock_is_corrected():
    world = asleep_by_a_wrong_clock()
    assert {world.apply(events.ClockCorrected()).code, reset(world).code} == {VerdictCode.STALE}
    world.now_ms = START_MS + 60_000
    assert reset(world).code is VerdictCode.STALE  # The lower time is not believed yet.
    assert [world.apply(events.ClockCorrected()).code for _ in range(2)] == [
        VerdictCode.ACCEPTED,
        VerdictCode.STALE,
    ]
    assert [reset(world).code for _ in range(2)] == [VerdictCode.ACCEPTED, VerdictCode.STALE]
    assert world.apply(events.TimerFired(DELAY)).shortfall_ms == 5000
    world.now_ms += 5000
    world.apply(events.TimerFired(DELAY))
    assert world.responses(ROOT)[0].expires_ms == world.now_ms

    world.decide(ROOT, LogLine("info", "second"))
    assert [line.message for line in world.rows(LINES, ROOT)] == ["first", "second"]


def test_a_sleep_until_an_instant_keeps_its_instant():
    world = asleep_by_a_wrong_clock(When(at_ms=START_MS + DAY_MS + 5000))
    world.now_ms = START_MS
    world.apply(events.ClockCorrected())
    assert reset(world).code is VerdictCode.STALE


def test_a_clock_that_is_briefly_behind_shortens_no_sleep():
    world = World(ROOT)
    world.now_ms -= DAY_MS
    world.decide(ROOT, history.JoinSetCreate("g:1"), history.DelayRequest("g:1", 1, FIVE_SECONDS))
    world.now_ms = START_MS + 4000
    assert world.apply(events.TimerFired(DELAY)).code is VerdictCode.EARLY


def test_what_was_scheduled_by_a_wrong_clock_is_due_after_the_correction():
    world, scheduled = World(ROOT), ROOTS[1]
    world.now_ms += DAY_MS
    world.decide(ROOT, history.Schedule(scheduled, WORK, "[]", FIVE_SECONDS))
    world.now_ms = START_MS
    world.apply(world.rows(REQUESTS)[0])
    world.apply(events.TimerReset(scheduled, world.execution(scheduled).timer_set_us))
    assert world.execution(scheduled).scheduled_us // 1000 == START_MS + 5000
