"""New code that would take a run down with it, and upgrades that race with other events."""

import pytest
from msgspec.structs import replace

from tekhen.formats import events, history, limits, recordings
from tekhen.formats.events import VerdictCode
from tekhen.formats.fold import upgrades
from tekhen.formats.fold.state import State
from tekhen.formats.values import LogLine
from tekhen.sandbox import replay
from tekhen.sandbox.server.supervisor import Sandbox
from tests.formats.fold.world import ASK, ROOTS, World, activation
from tests.sandbox.running import MAIN, deployment

RUN = ROOTS[0]
SET = history.JoinSetCreate("g:1")


@pytest.mark.parametrize(
    ("source", "limit_s", "kind", "cause"),
    [
        ("export default () => { for (;;); }", 0.3, "timeout", "to replay and reach its next step"),
        (
            "export default () => { for (const all = []; ; ) all.push([all.length]); }",
            60,
            "failure",
            "memory",
        ),
        ("\nmissing(); export default () => ''", 60, "divergence", "failed to load: ReferenceError"),
    ],
)
async def test_code_that_cannot_run_is_a_fault(monkeypatch, source, limit_s, kind, cause):
    monkeypatch.setattr(replay, "TIME_LIMIT_S", limit_s)
    world, code = World(RUN), deployment(source, "workflow")
    world.decide(RUN, SET)
    workflow = replace(world.execution(RUN), ffqn=MAIN)
    recording = recordings.record(workflow, code.functions, world.entries(RUN), [])
    async with Sandbox(workflow_memory_bytes=32 << 20) as sandbox:
        fault = (await replay.try_upgrade(sandbox, recording, code)).fault
    assert fault.kind == kind
    assert cause in fault.message


async def test_a_replay_gets_time_for_the_size_of_its_history(monkeypatch):
    monkeypatch.setattr(replay, "TIME_LIMIT_S", 0)
    monkeypatch.setattr(replay, "_TIME_S_PER_ENTRY", 0)
    monkeypatch.setattr(replay, "_TIME_S_PER_BYTE", 1)
    world, code = World(RUN), deployment("export default () => ''", "workflow")
    workflow = replace(world.execution(RUN), ffqn=MAIN)
    recording = recordings.record(workflow, code.functions, world.entries(RUN), [])
    async with Sandbox() as sandbox:
        assert (await replay.try_upgrade(sandbox, recording, code)).fault is None


@pytest.fixture
def world():
    world = World(RUN)
    world.apply(activation(2))
    return world


def tried(world, failure=None):
    return events.UpgradeTried(RUN, world.execution(RUN).head, "Dep_2", failure)


def is_due(world):
    return upgrades.due(State(world.stored.get, 1, 3), world.execution(RUN)) is not None


def test_an_upgrade_loses_to_a_decision_that_it_has_not_replayed(world):
    upgrade = tried(world)
    world.decide(RUN, SET)
    assert world.apply(upgrade).code is VerdictCode.STALE
    assert (world.execution(RUN).deployment_id, is_due(world)) == ("Dep_1", True)


def test_a_decision_of_the_old_code_loses_to_an_upgrade(world):
    decision = world.decision(RUN, SET)
    assert world.apply(tried(world)).code is VerdictCode.ACCEPTED
    assert world.apply(decision).code is VerdictCode.STALE


def test_an_upgrade_loses_to_a_later_deployment(world):
    upgrade = tried(world)
    world.apply(activation(3))
    assert world.apply(upgrade).code is VerdictCode.STALE


def test_of_two_owners_outcomes_the_first_stands(world):
    assert world.apply(tried(world, "too slow")).code is VerdictCode.ACCEPTED
    assert world.apply(tried(world)).code is VerdictCode.STALE
    assert (world.execution(RUN).deployment_id, is_due(world)) == ("Dep_1", False)


def test_an_upgrade_waits_for_the_step_after_stored_lines(world):
    world.decide(RUN, LogLine("info", "stored"))
    assert not is_due(world)
    world.decide(RUN, SET)
    assert is_due(world)


def test_nobody_upgrades_past_a_step_that_history_lacks_so_far(world):
    world.decide(RUN, SET, history.ChildRequest("g:1", 1, ASK, "[]"))
    world.decide(RUN, history.StubAnswer(f"{ROOTS[1]}.g:1_1", "ok", "1"))
    assert not is_due(world)
    assert (
        world.apply(events.UpgradeRequested(RUN, world.execution(RUN).head, "Dep_2")).code
        is VerdictCode.EARLY
    )


def test_a_close_too_large_for_one_advance_goes_on_in_the_next(world, monkeypatch):
    world.decide(RUN, SET, *(history.ChildRequest("g:1", number, ASK, "[]") for number in (1, 2, 3)))
    world.apply(events.PauseRequested(RUN))
    for steps in (2, 100):
        monkeypatch.setattr(limits, "CLOSE_STEPS", steps)
        decision = world.decision(RUN, history.CloseJoinSet("g:1"))
        assert world.apply(events.Advanced(RUN, world.execution(RUN).version, decision)).succeeded
    workflow = world.execution(RUN)
    assert (workflow.paused, workflow.ending, workflow.closing, workflow.unconsumed) == (True, False, None, 0)
