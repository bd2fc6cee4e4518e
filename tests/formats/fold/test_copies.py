"""A copy of an event is harmless, however late it comes."""

from random import Random

import pytest

from tekhen.formats import events, history, ids
from tekhen.formats.events import REPEATED, VerdictCode
from tekhen.formats.tables import DELAYS, LINES
from tekhen.formats.values import LogLine, When
from tests.formats.fold.world import (
    ASK,
    DAY_MS,
    FUNCTIONS,
    ROOTS,
    RUN,
    SEEDS,
    WORK,
    World,
    activation,
    commit,
    story,
)

A = ROOTS[0]
SET = history.JoinSetCreate("g:1")
# These say only "look at this row again". A copy does what the owner is about to ask for anyway.
REMINDERS = (events.TimerFired, events.CloseContinued)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_late_copy_changes_nothing(seed):
    world, random, stored = story(seed), Random(seed), {}
    for count, (delivery, _) in enumerate(zip(world.inbox, world.verdicts, strict=True), 1):
        commit(stored, [delivery])
        for index in random.sample(range(count), min(count, 12)):
            event, first = world.inbox[index][0], world.verdicts[index]
            is_action = isinstance(event, events.Action)
            # The engine's own events name the state that they apply to, and that may come after a refusal.
            if isinstance(event, REMINDERS) or not (is_action or first.succeeded):
                continue
            after = dict(stored)
            [verdict] = commit(after, [(event, delivery[1])])
            assert after == stored and verdict.code is not VerdictCode.ACCEPTED, event
            if is_action and getattr(event, "delivery", None) is None:
                assert verdict == (REPEATED if first.succeeded else first), event


@pytest.mark.parametrize("target", [A, ids.delay_id(A, "g:1", 1)])
def test_a_copy_of_a_pause_does_not_undo_the_unpause(target):
    world, pause = World(A), events.PauseRequested(target, action_id="1")
    world.decide(A, SET, history.DelayRequest("g:1", 1, When(in_ms=DAY_MS)))
    world.apply(pause)
    world.apply(events.UnpauseRequested(target, action_id="2"))
    assert world.apply(pause) == REPEATED
    assert (world.execution(A).paused, world.rows(DELAYS)[0].state) == (False, "waiting")
    assert world.apply(events.PauseRequested(target, action_id="3")).code is VerdictCode.ACCEPTED


def test_what_was_refused_stays_refused_once_it_would_be_accepted():
    world = World(A)
    refused = [
        events.Submitted(ROOTS[1], "t:c/a.new", "[]", action_id="1"),
        events.StubAnswered(f"{A}.g:1_1", "ok", "1", action_id="2"),
        events.CancelRequested(f"{A}.g:1_1", action_id="3"),
        events.UpgradeRequested(A, "digest-6", "Dep_2", action_id="4"),
    ]
    first = [world.apply(event) for event in refused]
    world.decide(A, SET, history.ChildRequest("g:1", 1, ASK, "[]"))
    new = events.Function("t:c/a.new", "activity", FUNCTIONS[0].signature, "component", "digest")
    world.apply(events.Activated(2, "Dep_2", (*activation(2).functions, new)))
    assert not any(verdict.succeeded for verdict in first)
    assert [world.apply(event) for event in refused] == first


def test_a_copy_of_a_clock_correction_does_not_follow_a_later_fault():
    world = World(A)
    for expected in (VerdictCode.ACCEPTED, VerdictCode.STALE):
        world.now_ms += DAY_MS
        world.decide(A)
        world.now_ms -= DAY_MS
        assert world.apply(events.ClockCorrected(0)).code is expected
    assert world.apply(events.ClockCorrected(1)).code is VerdictCode.ACCEPTED


def test_a_copy_of_log_lines_after_a_gap_stores_them_once():
    world = World()
    world.apply(events.Submitted(A, WORK, "[]"))
    world.apply(events.AttemptStarted(A, 0, RUN))
    for _ in range(2):
        world.apply(events.AttemptLogged(A, RUN.run_id, 5, (LogLine("info", "sixth"),)))
    assert len(world.rows(LINES)) == 1
