"""What one workflow can pile up. Lanes run here without a log, which is what makes the real limits quick."""

import dataclasses

import msgspec
import pytest
import pytest_asyncio

from tekhen.formats import history, limits
from tekhen.formats.values import LogLine, When
from tekhen.protocol import bounds
from tekhen.sandbox.jobs import Yield
from tekhen.sandbox.server.supervisor import Sandbox
from tests.formats.fold.world import ASK, ROOTS, World
from tests.sandbox import running

IN_MODULE_LOOP = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


async def run_unanswered(sandbox, job):
    lane, commands = sandbox.start_workflow(job), []
    while isinstance(step := await lane.next_yield(), Yield):
        commands += step.commands
        if step.result is not None:
            return step.result, commands
        lane.resume([], None)
    raise AssertionError(step)


def with_history(job, commands, **changes):
    steps = [msgspec.json.encode(command) for command in commands if not isinstance(command, LogLine)]
    return dataclasses.replace(job, history=steps, **changes)


@IN_MODULE_LOOP
async def test_members_past_the_limit_are_refused_alike_live_and_on_replay(sandbox):
    job = running.workflow(f"""
        const sets = [obelisk.createJoinSet(), obelisk.createJoinSet()];
        let count = 0, errors = "";
        try {{ for (;; count++) sets[count % 2].submitDelay(); }} catch (e) {{ errors += e.message; }}
        try {{ sets[0].submit("{running.ECHO}", ["x"]); }} catch (e) {{ errors += e.message; }}
        return `${{count}} ${{errors}}`;
    """)
    message = (
        f"submit failed: the limit for children and delays not yet joined is {limits.UNCONSUMED_MEMBERS}"
    )
    result, commands = await run_unanswered(sandbox, job)
    assert result == running.text(f"{limits.UNCONSUMED_MEMBERS} {message * 2}")
    assert await run_unanswered(sandbox, with_history(job, commands)) == (result, [])


@IN_MODULE_LOOP
async def test_the_log_ends_at_the_same_line_after_a_replay(sandbox):
    job = running.workflow(f"""
        for (let i = 2; i < {bounds.WORKFLOW_LOG_LINES}; i++) console.log("before");
        obelisk.createJoinSet();
        for (let i = 0; i < 9; i++) console.log(i);
        return "";
    """)
    _, commands = await run_unanswered(sandbox, job)
    assert [line.message[:13] for line in commands[-4:] if isinstance(line, LogLine)] == [
        "0",
        "1",
        "Further lines",
    ]
    _, again = await run_unanswered(sandbox, with_history(job, commands, lines_logged=1))
    assert again == commands[-2:]


@pytest.mark.parametrize(
    "member",
    [
        lambda number: history.DelayRequest("g:1", number, When(in_ms=1000)),
        lambda number: history.ChildRequest("g:1", number, ASK, "[]"),
    ],
)
def test_the_fold_fails_a_workflow_whose_lane_ignores_the_limit(monkeypatch, member):
    monkeypatch.setattr(limits, "UNCONSUMED_MEMBERS", 3)
    world = World(run := ROOTS[0])
    world.decide(run, history.JoinSetCreate("g:1"), *map(member, range(1, 5)))
    assert world.execution(run).unconsumed == 4
    world.decide(run, member(5))
    assert world.entries(run)[-1].result.detail == "it has over 3 children and delays not yet joined"
