"""The `tekhen` fixture, as the tests of an app use it."""

import re
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from queue import SimpleQueue

import pytest

from tekhen.testing.engine import Engine
from tekhen.testing.errors import Failed, Refused, Stuck
from tests.harness import manual
from tests.harness.app import App
from tests.harness.ports import free_port
from tests.harness.waiting import PATIENCE_S

ROOT = Path(__file__).parents[2]
APP = App()
COUNT = APP.activity("t:f/work.count", "export default () => 0", returns="result<u32>")
ASK = APP.stub("t:f/person.ask")
WAIT = APP.workflow("t:f/flow.wait-cancellable", f"export default () => obelisk.call('{ASK}', [])")
RACE = APP.workflow(
    "t:f/flow.race",
    """
    export default function race(ffqn, milliseconds) {
      const set = obelisk.createJoinSet();
      set.submit(ffqn, []);
      set.submitDelay({ milliseconds });
      return String(set.joinNext() ?? "too late");
    }
    """,
    {"ffqn": "string", "milliseconds": "u32"},
)
MONTH = APP.workflow(
    "t:f/flow.month", "export default () => { obelisk.sleep({ days: 30 }); return 'awake'; }"
)
APP.table(
    "webhook_endpoint_js",
    name="slow",
    routes=["/"],
    content=f"""
    import {{ fulfil }} from "tekhen:callbacks";
    export default async function slow(request) {{
      const {{ stub }} = await request.json();
      await new Promise((go) => setTimeout(go, 100));
      fulfil(stub, {{ ok: "in time" }});
      return Response.json([obelisk.call("{MONTH}", [])], {{ status: 201 }});
    }}
    """,
)
APP.table("cron", name="daily", ffqn=COUNT, schedule="@daily")


@pytest.fixture
def manifest(tmp_path):
    return APP.write(tmp_path)


@pytest.mark.slow
def test_the_manuals_tests_pass_in_a_pytest_of_their_own(tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", manual.page("testing.md").read_text(), re.DOTALL)
    (tmp_path / "test_claims.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "--rootdir", tmp_path, "-c", "/dev/null", tmp_path]
    done = subprocess.run(command, cwd=ROOT / "examples/approval", capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_a_stand_in_is_type_checked_and_its_own_faults_reach_the_test(tekhen, manifest):
    values = iter(["seven"])
    engine = tekhen(manifest, activities={COUNT: lambda: {"seven": "seven"}[next(values, "none left")]})
    with pytest.raises(Failed, match="does not fit u32"):
        engine.run(COUNT)
    with pytest.raises(KeyError, match="none left"):
        engine.run(COUNT)
    with pytest.raises(Refused, match="has no activity"):
        tekhen(manifest, activities={WAIT: print})


def test_a_fault_that_no_wait_saw_still_fails_the_test(manifest, tmp_path):
    threads = SimpleQueue()

    async def count():
        threads.put(threading.current_thread())
        raise KeyError("unseen")

    engine = Engine(manifest, tmp_path / "data", activities={COUNT: count})
    with pytest.raises(KeyError, match="unseen"), engine:
        engine.submit(COUNT)
        threads.get(timeout=PATIENCE_S).join()


def test_a_deadline_beats_only_work_that_hangs(tekhen, manifest):
    engine = tekhen(manifest, activities={COUNT: threading.Event().wait})
    run = engine.submit(RACE, ASK, 3_600_000)
    stub = engine.stub(ASK)
    engine.skip(timedelta(minutes=59, seconds=59))
    stopped_at = engine.now
    time.sleep(1.1)  # A slow test, which the deadline has to wait for.
    assert engine.now == stopped_at
    engine.answer(stub, "in time")
    assert engine.result(run) == "in time"
    assert engine.run(RACE, COUNT, 50) == "too late"


def test_time_skips_for_a_webhook_that_waits_and_not_for_one_that_works(tekhen, manifest):
    engine = tekhen(manifest)
    run = engine.submit(RACE, ASK, 3_600_000)
    reply = engine.request("POST", "/", json={"stub": engine.stub(ASK)})
    assert (reply.status, reply.json(), engine.result(run)) == (201, ["awake"], "in time")


def test_two_engines_share_a_server_toml_that_names_a_port(tekhen, manifest, tmp_path):
    config = tmp_path / "server.toml"
    config.write_text(f'[[http_server]]\nname = "extra"\nlistening_addr = "127.0.0.1:{free_port()}"')
    engines = [tekhen(manifest, server_config=str(config)) for _ in range(2)]
    assert [engine.request("GET", "/nothing").status for engine in engines] == [404, 404]


def test_the_plugin_loads_no_engine():
    source = (
        "import sys, tekhen.testing.plugin; print(*sorted(m for m in sys.modules if m.startswith('tekhen')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert loaded.split() == ["tekhen", "tekhen.testing", "tekhen.testing.plugin"]


def test_a_wait_that_cannot_end_says_so(tekhen, manifest):
    engine = tekhen(manifest)
    run = engine.submit(WAIT)
    with pytest.raises(Stuck, match="cannot come"):
        engine.result(run)
    with pytest.raises(Refused, match=f"did you mean {ASK}"):
        engine.stub("t:f/person.aks")
    engine.cancel(run)
    with pytest.raises(Failed, match="cancelled"):
        engine.result(run)


def test_skipping_fires_each_occurrence_of_a_cron(tekhen, manifest):
    calls = []
    engine = tekhen(manifest, activities={COUNT: lambda: calls.append(1) or 0}, crons=True)
    engine.skip(timedelta(days=7))
    assert len(calls) == 7
