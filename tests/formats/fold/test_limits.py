"""Concurrency limits and rates, case by case, on one partition and on several."""

from functools import partial

import pytest
from msgspec.structs import replace

from tekhen.formats import events, history, ids, limits, tables
from tekhen.formats.catalog import Function, Limit
from tekhen.formats.events import VerdictCode
from tekhen.formats.fold import gates
from tekhen.formats.values import Err, When
from tekhen.formats.wit.signature import Param, Signature
from tekhen.store.repartitioning.rows import repartition
from tests.formats.fold.limit_world import FLOW, OTHER, WORK, Partitions
from tests.formats.fold.world import DAY_MS, RUN
from tests.formats.transcripts import scan

ONE, ONE_PER_KEY = {"concurrency": Limit(1)}, {"concurrency": Limit(1, "/0")}
SHARED = {"concurrency": Limit(1, group="shared")}
HOURLY = {"rate": Limit(1, per_ms=3_600_000)}


@pytest.fixture(params=[1, 3])
def world(request):
    return Partitions(request.param)


def submit_all(world, ffqn, *keys):
    return [world.submit(ffqn, key) for key in keys]


def submit_children(world, parent, ffqn, *keys):
    children = [history.ChildRequest("g:1", n, ffqn, f"[{key}]") for n, key in enumerate(keys, 1)]
    assert world.decide(parent, history.JoinSetCreate("g:1"), *children, history.JoinNext("g:1")).succeeded
    world.quiesce()
    return [ids.child_id(parent, "g:1", child.number) for child in children]


def test_a_busy_key_delays_no_other_and_its_runs_have_no_timer(world):
    world.deploy(work=ONE_PER_KEY)
    first, second, other = submit_all(world, WORK, 1, 1, 2)
    assert (world.ready(), world.timers()) == ([first, other], [])
    assert not world.start(second)
    world.complete(first)
    assert world.ready() == [second, other]


def test_a_key_is_the_same_however_its_parameters_are_spelled():
    record = "record { sales-region: option<enum { north-west, south }>, note: option<string> }"
    function = Function(WORK, "activity", Signature((Param("order", record),)), "", "")

    def limiters(pointer, *params):
        return {gates.of("rate", function, Limit(1, pointer), f"[{each}]", 0).limiter_id for each in params}

    spellings = '{"sales-region":"north-west"}', '{"note":"a","sales_region":"north_west"}'
    assert len(limiters("/0/sales_region", *spellings)) == 1
    assert len(limiters("/0/sales_region", *spellings, '{"sales_region":"south"}', "{}")) == 3
    assert len(limiters("/0/note", '{"note":"a-b"}', '{"note":"a_b"}', '{"note":null}', "{}")) == 3


def test_children_go_in_the_order_of_their_submission(world):
    world.deploy(work=ONE)
    for child in submit_children(world, world.submit(FLOW), WORK, *range(12)):
        assert world.ready() == [child]
        world.complete(child)
    assert world.leftovers() == []


def test_a_run_joins_when_it_is_due_and_not_paused(world):
    world.deploy(work=ONE)
    later, paused = world.submit(WORK, when=When(in_ms=500)), world.submit(WORK, paused=True)
    first, second = submit_all(world, WORK, 0, 0)
    world.wait(501)
    world.act(events.UnpauseRequested(paused))
    for run in (first, second, later, paused):
        assert world.ready() == [run]
        world.complete(run)


@pytest.mark.parametrize("limits", [ONE, ONE_PER_KEY])
def test_only_with_a_key_does_an_activity_keep_its_place_through_a_back_off(world, limits):
    world.deploy(work=limits)
    failing, behind = submit_all(world, WORK, 0, 0)
    world.complete(failing, Err())
    assert world.ready() == ([behind] if limits is ONE else [])
    world.wait(200)
    assert world.ready() == [behind if limits is ONE else failing]


def test_a_workflow_keeps_its_place_through_a_pause_and_a_new_run(world):
    world.deploy(flow=ONE_PER_KEY)
    first, behind = submit_all(world, FLOW, 0, 0)
    world.start(first)
    world.act(events.PauseRequested(first))
    assert world.ready() == []
    world.act(events.UnpauseRequested(first))
    world.decide(first, history.ContinueAsNew("[7]"))
    world.quiesce()
    successor = world.run(first).continued_as
    assert world.ready() == [successor]
    world.complete(successor)
    assert world.ready() == [behind]


@pytest.mark.parametrize("action", [events.CancelRequested, events.TerminateRequested, events.PauseRequested])
@pytest.mark.parametrize("ffqn", [FLOW, WORK])
def test_an_operator_frees_a_place_and_a_position(world, action, ffqn):
    world.deploy(flow=ONE, work=ONE)
    holder, waiter, last = submit_all(world, ffqn, 0, 0, 0)
    world.act(action(waiter))
    world.act(action(holder))
    assert world.ready() == [last]


def fail_in_child(world, failed, ffqn=WORK):
    """Gives the child, and the request to retry the workflow from its wait for that."""
    (child,) = submit_children(world, failed, ffqn, 0)
    cut = events.Cut(failed, world.run(failed).version + 1, True)
    world.act(events.CancelRequested(child))
    world.end(failed, Err())
    world.quiesce()
    return child, events.RetryRequested(failed, None, (cut,))


@pytest.mark.parametrize("childs_limits", [None, ONE])
def test_a_retry_joins_at_the_back_and_starts_no_child_before_its_turn(world, childs_limits):
    world.deploy(flow=ONE, work=childs_limits)
    failed, behind = submit_all(world, FLOW, 0, 0)
    child, request = fail_in_child(world, failed)
    retry = world.act(request).execution_id
    child = ids.in_tree(retry, child)
    other = world.submit(WORK)
    assert world.ready() == [behind, other]
    assert not world.start(child)
    world.complete(other)
    world.complete(behind)
    world.act(events.RetryContinued(retry))
    assert world.ready() == [child]


def test_a_retrys_grandchild_waits_for_the_turns_of_both_above_it(world):
    world.deploy(flow=ONE_PER_KEY)
    (middle,) = submit_children(world, root := world.submit(FLOW, 1), FLOW, 2)
    root_cut = events.Cut(root, world.run(root).version + 1, True)
    grandchild, request = fail_in_child(world, middle)
    world.end(root, Err())
    world.quiesce()
    holders = submit_all(world, FLOW, 1, 2)
    retry = world.act(events.RetryRequested(root, None, (root_cut, *request.cuts))).execution_id
    for holder, waiter in zip(holders, (retry, ids.in_tree(retry, middle)), strict=True):
        assert world.run(ids.in_tree(retry, grandchild)).awaits_parent and world.run(waiter).waits_at
        world.complete(holder)
        world.act(events.RetryContinued(waiter))
    assert world.ready() == [ids.in_tree(retry, grandchild)]


@pytest.mark.parametrize("action", [events.CancelRequested, events.TerminateRequested])
def test_a_retry_that_is_stopped_in_its_queue_starts_no_child_meanwhile(world, action, monkeypatch):
    world.deploy(flow=ONE)
    failed, holder = submit_all(world, FLOW, 0, 0)
    _, request = fail_in_child(world, failed)
    retry = world.act(request).execution_id
    monkeypatch.setattr(limits, "CLOSE_STEPS", 1)
    world.act(action(retry))
    while (row := world.run(retry)).phase != "finished":
        assert world.ready() == [holder]
        assert world.act(
            (events.RetryContinued if row.inheriting else events.CloseContinued)(retry)
        ).succeeded


def test_a_child_that_awaits_its_parents_retry_cannot_be_advanced(world):
    world.deploy(flow=ONE_PER_KEY)
    child, request = fail_in_child(world, failed := world.submit(FLOW, 1), FLOW)
    world.submit(FLOW, 1)
    retry = world.act(events.RetryRequested(failed, None, (*request.cuts, events.Cut(child, 1)))).execution_id
    world.act(events.PauseRequested(child := ids.in_tree(retry, child)))
    row = world.run(child)
    decision = events.Decided(
        child, row.head, "digest", RUN, row.deployment_id, (history.JoinSetCreate("g:1"),)
    )
    verdict = world.act(events.Advanced(id=child, version=row.version, decision=decision))
    assert verdict.message == f"{child} is waiting for its parent's retry to start"


def test_a_retry_that_waits_for_its_child_again_has_used_its_turn_at_a_rate(world):
    world.deploy(flow={"rate": Limit(1, per_ms=1000)})
    _, request = fail_in_child(world, world.submit(FLOW))
    world.wait(1100)
    retry = world.act(request).execution_id
    world.act(events.RetryContinued(retry))
    behind = world.submit(FLOW)
    assert (world.run(retry).phase, behind in world.ready()) == ("blocked", False)
    world.wait(1100)
    assert behind in world.ready()


def test_a_limit_that_is_added_counts_a_retry_that_waits_for_its_child_again(world):
    _, request = fail_in_child(world, world.submit(FLOW))
    retry = world.act(request).execution_id
    world.deploy(flow=HOURLY)
    world.quiesce()
    assert world.run(retry).admission.has_started
    assert world.submit(FLOW) in world.ready()


def test_a_retry_that_waits_for_its_turn_already_has_the_children_that_requests_name(world):
    world.deploy(flow=ONE)
    failed, holder = submit_all(world, FLOW, 0, 0)
    child, request = fail_in_child(world, failed)
    assert world.run(world.act(request).execution_id).waits_at
    for version, (target, code) in enumerate(
        [(child, VerdictCode.NOT_A_STUB), (f"{failed}.g:1_2", VerdictCode.NOT_FOUND)]
    ):
        assert world.act(events.StubAnswerRequested(target, holder, version, "ok", "0")).code is code


@pytest.mark.parametrize("ffqn", [FLOW, WORK])
def test_a_descendant_that_needs_its_ancestors_limit_fails_at_once(world, ffqn):
    keyed = {"concurrency": Limit(5, "/0", "shared")}
    world.deploy(flow=keyed, work=keyed)
    (child,) = submit_children(world, root := world.submit(FLOW, 1), FLOW, 2)
    same_key, other_key = submit_children(world, child, ffqn, 1, 3)
    failure = world.rows(tables.RESPONSES)[0].result
    assert world.run(same_key).outcome == "uncategorized"
    assert failure.reason.endswith(f"the group shared, of which its ancestor {root} holds a place")
    assert world.ready() == [other_key]


def test_a_rate_is_used_in_full_and_counts_every_attempt(world):
    world.deploy(work={"rate": Limit(5, per_ms=1000)})
    submit_all(world, WORK, *range(7))
    while world.ready() or world.timers():
        for run in world.ready():
            world.complete(run, Err())
        world.wait(20)
    times = [time_ms for _, time_ms in world.starts]
    assert len(times) == 21
    assert all(1000 <= late - early <= 1040 for early, late in zip(times, times[5:], strict=False))
    assert world.leftovers() == []


def test_a_cancelled_run_gives_back_the_place_that_it_was_granted_ahead():
    world = Partitions(3, work=HOURLY)
    first, cancelled, last = submit_all(world, WORK, 0, 0, 0)
    world.complete(first)
    world.wait(3_600_000 - 100)
    assert world.run(cancelled).admission.not_before_us
    world.act(events.CancelRequested(cancelled))
    world.wait(99)
    assert world.ready() == []
    world.wait(202)
    assert world.ready() == [last]


def test_a_rate_goes_on_when_the_clock_is_set_back(world):
    world.deploy(work=HOURLY)
    world.now_ms += DAY_MS
    first, second = submit_all(world, WORK, 0, 0)
    world.complete(first)
    world.now_ms -= DAY_MS
    (limiter,) = world.rows(tables.LIMITERS)
    reset = events.TimerReset(limiter.gate.limiter_id, limiter.timer_set_us)
    assert [world.act(reset).code for _ in range(2)] == [VerdictCode.ACCEPTED, VerdictCode.STALE]
    world.wait(3_599_999)
    assert world.ready() == []
    world.wait(2)
    assert world.ready() == [second]


@pytest.mark.parametrize(
    ("before", "after", "ready"),
    [
        (ONE, {"concurrency": Limit(3)}, [1, 2]),
        ({"concurrency": Limit(3)}, ONE_PER_KEY, [2]),
        (ONE, {}, [1, 2, 3]),
        ({}, ONE, []),
        (ONE, ONE_PER_KEY, [2]),
        (ONE_PER_KEY, SHARED, []),
        (HOURLY, {"rate": Limit(1, per_ms=100)}, [1]),
    ],
    ids=["raised", "keyed", "removed", "added", "re-keyed", "grouped", "faster"],
)
def test_a_deployment_changes_a_limit_while_one_runs_and_others_wait(before, after, ready):
    world = Partitions(1, work=before)
    runs = submit_all(world, WORK, 0, 0, 1, 1)
    world.start(runs[0])
    world.deploy(work=after)
    world.wait(300)
    assert world.ready() == [runs[index] for index in ready]


def test_a_lowered_limit_lets_nobody_start_until_enough_have_ended(world):
    world.deploy(work={"concurrency": Limit(3)})
    *running, granted, waiting = submit_all(world, WORK, 0, 0, 0, 0)
    assert all(map(world.start, running))
    world.deploy(work=ONE)
    world.quiesce()
    world.complete(granted)
    for run in running:
        assert world.ready() == []
        world.end(run)
        world.quiesce()
    assert world.ready() == [waiting]


def test_a_start_that_was_offered_before_a_limit_came_obeys_it(world):
    runs = submit_all(world, WORK, 0, 0)
    world.deploy(work=ONE)
    assert not any(map(world.start, runs))
    world.quiesce()
    assert len(world.ready()) == 1


def test_a_paused_function_keeps_its_order_and_does_not_stop_its_group(world):
    world.deploy(flow=ONE, work=SHARED, other=SHARED)
    flows, paused, other = submit_all(world, FLOW, *range(5)), world.submit(WORK), world.submit(OTHER)
    world.apply_everywhere(events.FunctionsPaused(10, False, (FLOW, WORK)))
    world.quiesce()
    world.complete(other)
    world.apply_everywhere(events.FunctionsPaused(11))
    world.quiesce()
    for run in (paused, *flows):
        world.complete(run)


def test_a_retry_of_a_paused_function_still_waits_for_its_group(world):
    world.deploy(flow=SHARED, other=SHARED)
    failed, holder = world.submit(FLOW), world.submit(OTHER)
    _, request = fail_in_child(world, failed)
    assert world.start(holder)
    retry = world.act(request).execution_id
    world.apply_everywhere(events.FunctionsPaused(10, False, (FLOW,)))
    world.quiesce()
    world.act(events.RetryContinued(retry))
    assert world.run(retry).inheriting and world.run(retry).waits_at


def test_a_record_that_repeats_an_id_leaves_that_runs_place_alone(world):
    world.deploy(work=ONE)
    first, repeat, behind = (world.record(WORK, key) for key in range(3))
    run = first.submissions[0].id
    for event in (
        first,
        replace(repeat, submissions=(replace(repeat.submissions[0], id=run),)),
        first,
        behind,
    ):
        world.act(event)
    assert world.ready() == [run]
    world.complete(run)
    assert world.ready() == [behind.submissions[0].id]


@pytest.mark.parametrize("partitions", [1, 5])
def test_queues_and_notes_on_their_way_survive_a_move_to_other_partitions(partitions):
    old = Partitions(3, work=ONE)
    runs = submit_all(old, WORK, 0, 0, 0)
    records = [old.record(WORK) for _ in range(6)]
    for record in records:
        old.apply(record)
    old.apply(old.batches()[0])  # It has arrived, and is not acknowledged.
    assert old.start(runs[0])
    old.end(runs[0])
    new = Partitions(partitions)
    new.load(repartition([partial(scan, stored) for stored in old.stored], partitions))
    new.quiesce()
    for run in [*runs[1:], *(record.submissions[0].id for record in records)]:
        assert new.ready() == [run]
        new.complete(run)
    assert new.leftovers() == []


def test_a_waiting_child_fails_once_a_deployment_puts_its_parent_in_its_group(world):
    world.deploy(work=SHARED)
    holder, parent = world.submit(WORK), world.submit(FLOW)
    (child,) = submit_children(world, parent, WORK, 0)
    world.deploy(work=SHARED, flow=SHARED)
    world.quiesce()
    assert world.run(child).outcome == "uncategorized"
    world.complete(holder)
    world.end(parent)
    world.quiesce()
    assert world.leftovers() == []


@pytest.mark.parametrize("key", [1, 7])  # Their order's limiter is on a partition of its own.
def test_a_join_that_an_earlier_limiter_passed_on_late_does_not_drop_a_new_rate(key):
    world = Partitions(3, work=ONE)
    holder, record = world.submit(WORK), world.record(WORK, key, is_ordered=True)
    run = record.submissions[0].id
    slow = (
        world.partition_of(record.id),
        world.partition_of(world.run(holder).admission.places[0].gate.limiter_id),
    )
    every_batch = world.batches
    world.batches = lambda: [
        each for each in every_batch() if (each.source, world.partition_of(each.id)) != slow
    ]
    world.act(record)
    world.deploy(work=ONE | {"rate": Limit(9, per_ms=9)})
    world.quiesce()
    world.batches = every_batch
    world.wait(10)
    world.complete(holder)
    world.wait(10)
    assert world.ready() == [run]


def delete(world, run_id, *, by_retention):
    assert world.act(events.DeleteRequested(run_id, DAY_MS, by_retention)).succeeded
    world.apply(events.RemovalContinued((run_id,), 2**60), world.partition_of(run_id))


@pytest.mark.parametrize("by_retention", [False, True])
def test_a_deleted_record_leaves_nothing_and_its_copy_does_not_stop_its_key(world, by_retention):
    world.deploy(flow=ONE_PER_KEY)
    records = [world.record(FLOW, is_ordered=True) for _ in range(2)]
    failed, behind = (each.submissions[0].id for each in records)
    world.act(records[0])
    world.complete(failed, Err())
    assert world.rows(tables.ORDER_GATES)
    delete(world, failed, by_retention=by_retention)
    for record in records:
        world.act(record)
    assert world.ready() == [behind]
    world.complete(behind)
    assert world.leftovers() == world.rows(tables.ORDER_GATES) == []


def test_a_place_outlasts_the_run_that_asked_for_it_when_retention_takes_that(world):
    world.deploy(flow=ONE)
    first, behind = submit_all(world, FLOW, 0, 0)
    world.decide(first, history.ContinueAsNew("[0]"))
    successor = world.run(first).continued_as
    delete(world, first, by_retention=True)
    assert world.ready() == [successor]
    world.complete(successor)
    assert world.ready() == [behind]
