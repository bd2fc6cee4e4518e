"""Work that a crash or a stop finds half done."""

import shutil
import time

import pytest

from tests.harness.app import App
from tests.harness.engine import failure_of
from tests.harness.processes import kill_and_check_for_orphans
from tests.harness.waiting import eventually

APP = App()
# It hangs unless the server was started with RELEASED set.
HANG = APP.activity(
    "t:restart/work.hang",
    """
    export default async function hang() {
      console.log("started");
      if (!process.env.RELEASED) await new Promise((go) => setTimeout(go, 600_000));
      return "released";
    }
    """,
    max_retries=0,
    env_vars=[{"key": "RELEASED", "optional": True}],
    exec={"lock_expiry": {"minutes": 10}},
)
SPIN = APP.workflow("t:restart/flow.spin", "export default () => { for (;;); }")
APP.activity("t:restart/work.echo", "export default (text) => text", {"text": "string"})
APP.stub("t:restart/person.reply")
NAP = APP.workflow(
    "t:restart/flow.nap",
    """
    export default function nap() {
      const set = obelisk.createJoinSet();
      set.submitDelay({ seconds: 2 });
      console.log("asleep");
      set.joinNext();
      return "awake";
    }
    """,
)
APP.workflow("t:restart/flow.stubborn", "export default () => obelisk.call('t:restart/person.reply', [])")
TEAM = APP.workflow(
    "t:restart/flow.team-cancellable",
    """
    export default function team() {
      const set = obelisk.createJoinSet({ name: "team" });
      set.submit("t:restart/flow.stubborn", []);
      set.submit("t:restart/work.hang", []);
      const newer = obelisk.createJoinSet({ name: "first-closed" });
      newer.submit("t:restart/flow.stubborn", []);
      try {
        return set.joinNext();
      } finally {
        console.log("finally");
      }
    }
    """,
)
SUPERVISOR = APP.workflow(
    "t:restart/flow.supervisor",
    """
    import { echo } from "t:restart/work";
    import { teamCancellable } from "t:restart/flow";
    export default function supervisor() {
      echo("create");
      let outcome;
      try {
        outcome = teamCancellable();
      } catch (error) {
        outcome = error.failureKind;
      }
      return `${outcome}, ${echo("delete")}`;
    }
    """,
)


@pytest.fixture(autouse=True)
def _started(server, tmp_path):
    server.start("-d", APP.write(tmp_path / "app"))
    shutil.rmtree(tmp_path / "app")


def test_a_timer_that_fell_due_during_downtime_fires(server, engine):
    run = engine.submit(NAP)
    eventually(lambda: engine.logs(run))
    server.kill()
    time.sleep(2)
    server.start()
    assert engine.result(run) == {"ok": "awake"}
    assert len(engine.responses(run)) == 1
    assert engine.logs(run) == [("info", "asleep")]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_an_interrupted_attempt_spends_no_retry(server, engine, end):
    run = engine.submit(HANG)
    eventually(lambda: engine.logs(run))
    getattr(server, end)()
    server.env["RELEASED"] = "yes"
    server.start()
    assert engine.result(run) == {"ok": "released"}
    assert engine.event_names(run) == ["created", "locked", "unlocked", "locked", "finished"]


def test_no_sandbox_outlives_a_server_killed_while_code_runs(server, engine):
    engine.wait_for(engine.submit(SPIN), "locked")
    hanging = engine.submit(HANG)
    eventually(lambda: engine.logs(hanging))
    assert kill_and_check_for_orphans(server) >= 2


@pytest.mark.slow
def test_a_teardown_and_its_supervisor_resume_after_crashes(server, engine):
    run = engine.submit(SUPERVISOR)
    team = f"{run}.o:2-team-cancellable_1"
    hanging = engine.wait_for(f"{team}.n:team_2", "locked")
    assert engine.cancel(team).status == 200

    # Each stubborn child holds up the close of one join set.
    for stubborn in (f"{team}.n:first-closed_1", f"{team}.n:team_1"):
        server.kill()
        server.start()
        assert engine.state(team) == "cancelling"
        assert engine.answer(f"{stubborn}.o:1-reply_1", ok="done").status == 200
        assert engine.result(stubborn) == {"ok": "done"}
    server.kill()
    server.start()

    assert engine.result(run) == {"ok": "cancelled, delete"}
    assert failure_of(engine.result(hanging))["kind"] == "cancelled"
    assert engine.logs(team) == []
    echoes = [child for child in engine.descendants(run) if "echo" in child]
    assert [engine.result(echo) for echo in echoes] == [{"ok": "create"}, {"ok": "delete"}]
