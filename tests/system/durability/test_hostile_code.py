"""Code that misbehaves fails alone."""

import pytest

from tests.harness.app import App
from tests.harness.engine import Engine, failure_of
from tests.harness.server import Server
from tests.harness.waiting import eventually

LANES = 4
BOMBS = {
    "heap": "const kept = []; for (;;) kept.push(new Array(10_000).fill(kept.length));",
    "array": "return String(new Array(1e9).fill(0).length);",
    "recursion": "const down = (n) => down(n + 1) + 1; return down(0);",
}

APP = App()
for name, body in BOMBS.items():
    APP.workflow(f"t:bad/flow.{name}", f"export default () => {{ {body} }}")
    APP.activity(
        f"t:bad/work.{name}",
        f"export default () => {{ {body} }}",
        max_retries=0,
        exec={"lock_expiry": {"minutes": 5}},
    )
BUSY = APP.activity(
    "t:bad/work.busy",
    "export default () => { for (;;); }",
    max_retries=0,
    exec={"lock_expiry": {"milliseconds": 500}},
)
SPIN = APP.workflow(
    "t:bad/flow.spin-cancellable",
    "export default () => { try { for (;;); } finally { console.log('finally'); } }",
)
ITSELF = APP.workflow("t:bad/flow.itself", "export default () => obelisk.call('t:bad/flow.itself', [])")
APP.activity(
    "t:good/work.increment",
    "export default async (n) => { await new Promise((go) => setTimeout(go, 20)); return n + 1; }",
    {"n": "u32"},
    "result<u32>",
    max_retries=0,
)
COUNT = APP.workflow(
    "t:good/flow.count",
    """
    import { increment } from "t:good/work";
    export default function count(steps) {
      let total = 0;
      while (total < steps) total = increment(total);
      return total;
    }
    """,
    {"steps": "u32"},
    "result<u32>",
)
APP.stub("t:good/person.reply")
WAIT = APP.workflow("t:good/flow.wait", "export default () => obelisk.call('t:good/person.reply', [])")
# Its long history keeps its parked lane safe from eviction for a while.
LIMITED = APP.workflow(
    "t:good/flow.limited",
    """
    export default function limited() {
      for (let n = 0; n < 1000; n++) obelisk.createJoinSet();
      return obelisk.call("t:good/person.reply", []);
    }
    """,
    exec={"instance_limiter": 1},
)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    env = {
        "OBELISK__LIMITS__WORKFLOWS__V8__COUNT": str(LANES),
        "OBELISK__LIMITS__WORKFLOWS__V8__MEMORY__MIB": "64",
        "OBELISK__LIMITS__ACTIVITIES__V8__MEMORY__MIB": "64",
    }
    with Server(folder, env=env) as server:
        yield Engine(server.start("-d", APP.write(folder / "app")).url)
        assert server.is_running, server.output


def result_beside_healthy_work(engine, ffqn):
    """The healthy activities have no retry to spend, so any blame on them shows in a result."""
    healthy = [engine.submit(COUNT, 10) for _ in range(2)]
    run = engine.submit(ffqn)
    while True:
        assert [engine.result(other) for other in healthy] == [{"ok": 10}] * 2
        if engine.state(run) == "finished":
            return engine.result(run)
        healthy = [engine.submit(COUNT, 10) for _ in range(2)]


@pytest.mark.parametrize("interface", ["flow", "work"])
@pytest.mark.parametrize("bomb", ["heap", "array"])
@pytest.mark.slow
def test_exhausting_memory(engine, interface, bomb):
    failure = failure_of(result_beside_healthy_work(engine, f"t:bad/{interface}.{bomb}"))
    assert failure["kind"] == "uncategorized"
    assert "memory" in failure["reason"]


@pytest.mark.parametrize("interface", ["flow", "work"])
def test_endless_recursion(engine, interface):
    assert "call stack" in str(result_beside_healthy_work(engine, f"t:bad/{interface}.recursion"))


def test_a_workflow_that_calls_itself_without_end(engine):
    assert "128 levels" in result_beside_healthy_work(engine, ITSELF)["err"]


def test_a_busy_activity_times_out(engine):
    assert failure_of(result_beside_healthy_work(engine, BUSY))["kind"] == "timed_out"


def test_a_spinning_workflow_can_be_paused_and_cancelled(engine):
    run = engine.wait_for(engine.submit(SPIN), "locked")
    assert engine.run(COUNT, 5) == {"ok": 5}
    assert engine.pause(run).status == 200
    assert engine.state(run) == "paused"
    assert engine.unpause(run).status == 200
    engine.wait_for(run, "locked")
    assert engine.cancel(run).status == 200
    assert failure_of(engine.result(run))["kind"] == "cancelled"
    assert engine.logs(run) == []


def test_spinning_workflows_in_every_lane_do_not_stop_the_others(engine):
    spinning = [engine.wait_for(engine.submit(SPIN), "locked") for _ in range(LANES)]
    try:
        assert engine.run(COUNT, 1) == {"ok": 1}
    finally:
        for run in spinning:
            engine.cancel(run)
    assert [failure_of(engine.result(run))["kind"] for run in spinning] == ["cancelled"] * LANES


def test_more_runnable_workflows_than_lanes_all_finish(engine):
    runs = [engine.submit(COUNT, 3) for _ in range(15 * LANES)]
    assert [engine.result(run) for run in runs] == [{"ok": 3}] * len(runs)


def test_a_function_at_its_instance_limit_gets_its_own_parked_lane(engine):
    engine.wait_for(f"{engine.submit(WAIT)}.o:1-reply_1")
    for run in [engine.submit(LIMITED), engine.submit(LIMITED)]:
        eventually(lambda run=run: engine.descendants(run), f"{run} to reach its call")
