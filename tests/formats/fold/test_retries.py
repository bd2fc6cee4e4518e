"""What must hold for retries and terminations, wherever a history is cut and whatever comes between."""

from collections import Counter
from itertools import pairwise

import pytest
from msgspec.structs import replace

from tekhen.formats import events, history, ids, limits
from tekhen.formats.events import Cut, RetryRequested, TerminateRequested, VerdictCode
from tekhen.formats.history import ChildRequest, JoinNext, JoinSetCreate
from tekhen.formats.outputs import Delivery
from tekhen.formats.tables import DELAYS, EXECUTIONS, INHERITANCES, JOIN_SETS, PARTITION
from tekhen.formats.values import Ok, When
from tests.formats.fold.retry_stories import RETRY_SEEDS, STEPS, retry_story, settle
from tests.formats.fold.world import ASK, DAY_MS, FLOW, ROOTS, WORK, World, commit

A = ROOTS[0]
SET, STUB = JoinSetCreate("g:1"), ChildRequest("g:1", 1, ASK, "[]")


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(limits, "CLOSE_STEPS", STEPS)


@pytest.fixture
def worlds():
    return [retry_story(seed) for seed in RETRY_SEEDS]


def test_batching_changes_nothing(worlds):
    for world in worlds:
        stored, verdicts = {}, []
        for start, end in pairwise([0, 7, 40, 41, None]):
            verdicts += commit(stored, world.inbox[start:end])
        assert (stored, verdicts) == (world.stored, world.verdicts)


def test_a_late_copy_of_a_retry_changes_nothing(worlds):
    for world in worlds:
        stored = dict(world.stored)
        for delivery, first in zip(world.inbox, world.verdicts, strict=True):
            if isinstance(delivery[0], RetryRequested) and first.succeeded:
                [verdict] = commit(stored, [delivery])
                assert (verdict.code, verdict.execution_id) == (VerdictCode.REPEATED, first.execution_id)
        assert stored == world.stored


def test_a_retry_keeps_its_cut_and_every_success_before_it(worlds):
    kept = Counter()
    for world in worlds:
        rows = {row.id: row for row in world.rows(EXECUTIONS)}
        for (event, _), verdict in zip(world.inbox, world.verdicts, strict=True):
            if not (
                isinstance(event, RetryRequested) and verdict.code is VerdictCode.ACCEPTED and event.cuts
            ):
                continue
            new = rows[verdict.execution_id]
            steps = [*filter(history.is_step, world.entries(event.id)[: event.cuts[0].version])]
            if not new.inheriting:
                assert [*filter(history.is_step, world.entries(new.id))][: len(steps)] == steps
                for step in (step for step in steps if isinstance(step, ChildRequest)):
                    before, after = (
                        rows[ids.child_id(run, step.join_set, step.number)] for run in (event.id, new.id)
                    )
                    assert after.known_as == (before.known_as or before.id)
                    assert world.entries(new.id)[after.requested_at_version] == step
                    if before.outcome == "ok":
                        assert [each.result for each in world.entries(after.id)[1:]] == [
                            world.entries(before.id)[-1].result
                        ]
                    kept[before.outcome, rows[event.id].retry_of is not None] += 1
    assert kept.keys() >= {("ok", False), ("ok", True), ("cancelled", False), ("cancelled", True)}


def test_each_member_is_answered_once_and_none_outlives_its_workflow(worlds):
    for world in worlds:
        rows = {row.id: row for row in world.rows(EXECUTIONS)}
        ended = {run: row.phase == "finished" for run, row in rows.items()}
        ended |= {row.id: row.state in ("expired", "cancelled") for row in world.rows(DELAYS)}
        members = [(ids.membership(each), has_ended) for each, has_ended in ended.items() if "." in each]
        for row in (row for row in rows.values() if row.kind == "workflow" and not row.inheriting):
            own = [has_ended for member, has_ended in members if member.owner_id == row.id]
            join_sets = world.rows(JOIN_SETS, row.id)
            assert (len(own), sum(own)) == (sum(each.members for each in join_sets), row.responses)
            assert row.unconsumed == sum(each.members - each.consumed for each in join_sets)
            assert all(own) or not ended[row.id]


def test_a_terminated_workflow_waits_only_for_attempts_and_requests(worlds):
    for world in worlds:
        rows = world.rows(EXECUTIONS)
        for row in (row for row in rows if row.terminating and row.kind == "workflow"):
            tree = [each for each in rows if each.id == row.id or each.id.startswith(f"{row.id}.")]
            assert row.outcome == "cancelled" or any(
                each.requests_out or (each.kind == "activity" and each.phase == "locked") for each in tree
            )


def terminated(world, *commands, format=None):
    world.apply(events.Submitted(A, FLOW, "[]"), format)
    world.apply(world.decision(A, *commands), format)
    world.apply(TerminateRequested(A))
    settle(world)


def retry(world, run):
    cut = Cut(run, world.execution(run).ended_version + 1)
    return world.apply(RetryRequested(run, None, (cut,))).execution_id


def test_a_run_that_format_1_began_is_retried_by_its_rules():
    terminated(world := World(), SET, STUB, JoinNext("g:1"), format=1)
    new = retry(world, A)
    assert (world.execution(new).format, world.entries(new)[0].format) == (1, 1)
    settle(world)
    world.apply(TerminateRequested(new))
    settle(world)
    assert world.execution(world.apply(RetryRequested(new, "start")).execution_id).format == 2


def test_an_answer_that_comes_while_the_history_is_copied_is_not_lost():
    terminated(world := World(), SET, *(replace(STUB, number=number) for number in range(1, 6)))
    new, answer = retry(world, A), events.StubAnswered(f"{A}.g:1_1", "ok", "1")
    assert world.apply(answer).code is VerdictCode.EARLY
    world.apply(events.StubAnswered(f"{A}.g:1_2", "ok", "2", Delivery("fulfilments", 0, 0, 0, b"")))
    settle(world)
    assert world.apply(answer).succeeded and not world.rows(INHERITANCES)
    assert [response.result.value for response in world.responses(new)] == ["2", "1"]


def test_an_early_answer_for_a_retry_is_one_dead_letter_however_often_it_comes():
    terminated(world := World(), SET)
    new = retry(world, A)
    answer = events.StubAnswered(f"{A}.g:1_1", "ok", "2", Delivery("fulfilments", 0, 0, 0, b""))
    assert world.apply(answer).succeeded
    settle(world)
    world.decide(new, result=Ok("1", "u32"))
    assert world.apply(events.TimerFired(f"{new}.g:1_1")).succeeded
    before = dict(world.stored)
    assert not world.apply(answer).succeeded and world.stored == before


def test_an_id_below_a_kept_child_leads_to_where_that_ran():
    terminated(world := World(), SET)
    second = retry(world, A)
    settle(world)
    world.decide(second, replace(STUB, ffqn=FLOW))
    world.decide(f"{second}.g:1_1", SET, STUB)
    answer = events.StubAnswered(f"{A}.g:1_1.g:1_1", "ok", "1")
    assert world.apply(answer).code is VerdictCode.ACCEPTED
    world.decide(f"{second}.g:1_1", result=Ok("1", "u32"))
    world.apply(TerminateRequested(second))
    settle(world)
    retry(world, second)
    settle(world)
    assert world.apply(answer).code is VerdictCode.REPEATED


def test_each_part_of_a_copy_changes_the_row_so_that_the_owner_asks_for_the_next():
    terminated(world := World(), SET, *(replace(STUB, number=number) for number in range(1, 3 * STEPS)))
    new = retry(world, A)
    while (before := world.execution(new)).inheriting:
        world.apply(events.RetryContinued(new))
        assert world.execution(new) != before


@pytest.mark.parametrize("ffqn", [FLOW, WORK])
def test_the_retry_of_a_scheduled_run_follows_a_corrected_clock(ffqn):
    world = World()
    world.now_ms += DAY_MS
    world.apply(events.Submitted(A, ffqn, "[]", when=When(in_ms=60_000)))
    set_us = world.execution(A).timer_set_us
    world.apply(TerminateRequested(A))
    retry = world.apply(RetryRequested(A, "start")).execution_id
    world.now_ms -= DAY_MS
    world.apply(events.ClockCorrected())
    assert world.apply(events.TimerReset(retry, set_us)).succeeded
    assert world.execution(retry).scheduled_us < (world.now_ms + 120_000) * 1000


def test_an_answer_that_waits_in_a_stopped_retry_is_one_dead_letter():
    world = World(A)
    world.apply(TerminateRequested(A))
    retry = world.apply(RetryRequested(A, None, (Cut(A, 1),))).execution_id
    answer = events.StubAnswered(f"{A}.g:1_1", "ok", "1", Delivery("topic", 0, 0, 0, b""))
    for event in (answer, TerminateRequested(retry), answer, events.TimerFired(f"{retry}.g:1_1")):
        world.apply(event)
    partition = world.rows(PARTITION)[0]
    assert (partition.outputs["dead-letters"], partition.awaited_stubs) == (1, 0)


def test_the_retry_of_a_run_that_was_due_by_a_wrong_clock_does_not_wait():
    world = World()
    world.now_ms += DAY_MS
    world.apply(events.Submitted(A, WORK, "[]"))
    world.apply(TerminateRequested(A))
    world.now_ms -= DAY_MS
    assert world.execution(world.apply(RetryRequested(A, "start")).execution_id).due
