"""A real server whose wall clock is a day ahead for a while."""

import pytest

from tests.harness.app import App
from tests.harness.waiting import eventually

# Python imports a module of this name at its start.
SITECUSTOMIZE = """
import pathlib, time

real_ns, ahead = time.time_ns, pathlib.Path(__file__).with_name("ahead")
time.time_ns = lambda: real_ns() + ahead.exists() * 86_400 * 10**9
"""
APP = App()
TICK = APP.activity("t:c/work.tick", 'export default () => "tick"')
APP.table("cron", name="tick", ffqn=TICK, schedule="* * * * * *")
POLL = APP.workflow(
    "t:c/flow.poll",
    """
    export default function poll() {
      const start = Date.now();
      const isAhead = () => Date.now() - start > 3_600_000;
      while (!isAhead()) obelisk.sleep({ milliseconds: 200 });
      console.info("ahead");
      while (isAhead()) obelisk.sleep({ milliseconds: 200 });
      return "back";
    }
    """,
)


@pytest.mark.slow
def test_crons_and_polling_loops_go_on_once_the_clock_is_corrected(server, engine, tmp_path):
    def ticks():
        return len(engine.get("/v1/executions", ffqn_prefix=TICK, length=1000))

    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    server.env["PYTHONPATH"] = str(tmp_path)
    server.start("-d", APP.write(tmp_path / "app"))
    run = engine.submit(POLL)
    eventually(lambda: len(engine.steps(run)) > 5, "the first sleep")
    (tmp_path / "ahead").touch()
    eventually(lambda: engine.logs(run), "the workflow to see the wrong time")
    before = ticks()
    eventually(lambda: ticks() > before, "the cron to see it")
    (tmp_path / "ahead").unlink()

    eventually(lambda: "goes on from the corrected clock" in server.output, "the correction", 90)
    assert "One clock is or was wrong" in server.output
    assert engine.result(run) == {"ok": "back"}
    before = ticks()
    eventually(lambda: ticks() > before + 1, "further occurrences")
