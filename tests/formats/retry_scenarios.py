"""The recorded inboxes for retrying and terminating."""

from random import Random

from msgspec.structs import replace

from tekhen.formats import events, history
from tekhen.formats.catalog import Limit
from tekhen.formats.events import Cut, RetryRequested, TerminateRequested
from tekhen.formats.history import ChildRequest, CloseJoinSet, DelayRequest, JoinNext, JoinSetCreate
from tekhen.formats.messages import StubMessage
from tekhen.formats.tables import EXECUTIONS
from tekhen.formats.values import NOW, Err
from tests.formats.fold.retry_stories import STEPS, last_step, next_retry_event, settle
from tests.formats.fold.world import CANCELLABLE, CRONS, DAY_MS, FLOW, HANDLER, WORK, activation
from tests.formats.scenarios import (
    DONE,
    HOUR,
    SCENARIOS,
    SET,
    STUB,
    A,
    B,
    attempt,
    delivery,
    deploy,
    new_id,
    scenario,
    start,
    twice,
)


def _stop(world, run):
    twice(world, TerminateRequested(run))
    settle(world)
    return run


def _retry(world, run, *children, start=None, waits_again=False):
    cuts = [Cut(each, last_step(world, each) + 1, waits_again) for each in (run, *children)]
    event = RetryRequested(run, start, tuple(cuts), action_id=str(len(world.inbox)))
    twice(world, event)
    return world.verdicts[-1].execution_id


def _stopped_tree(world):
    """One member of each kind that succeeded, and one that the termination cancels."""
    run = start(world, FLOW, idempotency_key="key", metadata={"a": "b"})
    children = [replace(STUB, number=n, ffqn=ffqn) for n, ffqn in enumerate([STUB.ffqn, WORK, FLOW] * 2, 1)]
    delays = [DelayRequest("g:1", 1, NOW), DelayRequest("g:1", 2, HOUR)]
    world.decide(run, SET, *children, *delays, JoinNext("g:1"))
    world.apply(events.StubAnswered(f"{run}.g:1_1", "err", "null"))
    attempt(world, f"{run}.g:1_2", events.Returned(DONE))
    world.decide(f"{run}.g:1_3", SET, STUB, history.StubAnswer(f"{run}.g:1_3.g:1_1", "ok", "1"), result=DONE)
    settle(world)
    world.decide(f"{run}.g:1_6", SET, STUB, JoinNext("g:1"))
    world.decide(run, *[JoinNext("g:1")] * 4)
    return _stop(world, run)


@scenario(since=2)
def retries_of_retries(world):
    first = _stopped_tree(world)
    world.apply(activation(2))
    second = _retry(world, first, f"{first}.g:1_6", waits_again=True)
    third = _retry(world, _stop(world, second), start=3)
    for run in (first, second):
        for place in ("g:1_1", "g:1_4", "g:1_3.g:1_1", "g:1_6.g:1_1", "g:2_1"):
            world.apply(events.StubAnswered(f"{run}.{place}", "ok", "1"))
    world.apply(events.CancelRequested(f"Delay_{first[2:]}.g:1_2"))
    world.decide(third, JoinSetCreate("g:2"), replace(STUB, join_set="g:2"))
    twice(world, events.StubAnswered(f"{first}.g:2_1", "ok", "2", delivery(1)))
    twice(world, early := events.StubAnswered(f"{first}.g:3_1", "ok", "2", delivery(2)))
    world.apply(RetryRequested(_stop(world, third), "start"))
    world.apply(events.TimerFired(f"{third}.g:3_1"))
    world.apply(early)
    for key in ("key", None):
        world.apply(events.Submitted(first, FLOW, "[]", idempotency_key=key))


@scenario(since=2, CLOSE_STEPS=STEPS)
def actions_while_a_history_is_copied(world):
    world.apply(events.Submitted(run := A, CANCELLABLE, "[]"))
    long_value = history.Persist("random_string", "x" * 8192, "1", "9000")
    stubs = [replace(STUB, number=number) for number in (1, 2)]
    world.decide(run, SET, *stubs, long_value, DelayRequest("g:1", 1, HOUR), JoinNext("g:1"))
    _stop(world, run)
    for action in (events.PauseRequested, events.CancelRequested, TerminateRequested):
        run = _retry(world, run, waits_again=True)
        world.apply(action(run))
        world.apply(events.StubAnswered(f"{A}.g:1_1", "ok", "1"))
        world.apply(events.RetryContinued(run))
        world.apply(events.UnpauseRequested(run))
        settle(world)
        _stop(world, run)


@scenario(since=2)
def refused_retries_and_terminations(world):
    deploy(world, crons=CRONS[:1])
    call = ChildRequest("o:1", 1, FLOW, "[]")
    world.apply(events.WebhookReported(hook := new_id(world), 1, HANDLER, ask=call))
    done, failed, later = start(world), start(world), start(world, WORK, when=HOUR)
    world.decide(done, result=DONE)
    world.decide(failed, SET, STUB, CloseJoinSet("g:1"))
    world.decide(failed, result=Err())
    for cut in [(B, 1), ("", 1), (later, 1), (failed, 0), (failed, 9), (failed, 3, True), (failed, 5, True)]:
        world.apply(RetryRequested(failed, None, (Cut(failed, 1), Cut(*cut))))
    for row in world.rows(EXECUTIONS):
        twice(world, RetryRequested(row.id, 1), TerminateRequested(row.id), RetryRequested(row.id))
    world.apply(RetryRequested(later, "start"))
    world.apply(RetryRequested(hook))
    _retry(world, failed)
    world.decide(start(world), history.Persist("random_u64", "7", "1", "2"))


@scenario(since=2, CLOSE_STEPS=STEPS)
def requests_to_a_retry_that_waits_for_its_turn(world):
    stopped, deployment = _stopped_tree(world), activation(2)
    limit = Limit(1, group="flows")
    functions = [
        replace(each, concurrency=limit) if each.ffqn == FLOW else each for each in deployment.functions
    ]
    world.apply(replace(deployment, functions=tuple(functions)))
    holder = start(world, FLOW)
    retry = _retry(world, stopped, f"{stopped}.g:1_6", waits_again=True)
    settle(world)
    message = StubMessage(STUB.ffqn, "ok", "1")
    for place in ("g:1_4", "g:1_6.g:1_1", "g:9_1"):
        world.apply(events.StubAnswerRequested(f"{stopped}.{place}", B, 1, "ok", "1"))
    world.apply(events.MessageRequested(f"{stopped}.g:1_6", B, 2, message, 1000))
    world.apply(events.RetryContinued(retry))
    world.decide(holder, result=DONE)
    settle(world)
    start(world, FLOW)
    _stop(world, retry)
    second = _retry(world, retry, waits_again=True)
    _stop(world, second)


def _at_random(seed):
    def fill(world):
        random = Random(seed)
        world.apply(events.Submitted(A, CANCELLABLE, "[]"))
        world.apply(events.Submitted(B, CANCELLABLE, "[]"))
        for _ in range(70):
            world.apply(next_retry_event(world, random))

    return fill


SCENARIOS |= {f"retry_story_{seed}": (_at_random(seed), 2, {"CLOSE_STEPS": STEPS}) for seed in range(2)}


@scenario(since=2)
def retries_that_are_stopped_before_they_begin(world):
    run = _stop(world, start(world, FLOW, when=HOUR))
    retry = _retry(world, run)
    answer = events.StubAnswered(f"{run}.g:1_1", "ok", "1", delivery(0))
    world.apply(answer)
    _stop(world, retry)
    twice(world, answer, events.TimerFired(f"{retry}.g:1_1"))


@scenario(since=2, CLOSE_STEPS=2)
def an_answer_for_a_retry_that_is_stopped_while_it_copies(world):
    run = _stopped_tree(world)
    retry = _retry(world, run)
    world.apply(events.StubAnswered(f"{run}.g:1_4", "ok", "1", delivery(0)))
    twice(world, TerminateRequested(retry), events.TimerFired(f"{retry}.g:1_4"))
    settle(world)


@scenario(since=2)
def the_retry_of_a_run_whose_clock_was_ahead(world):
    world.now_ms += DAY_MS
    run = _stop(world, start(world, FLOW))
    world.now_ms -= DAY_MS
    _retry(world, run)
