"""The `tekhen` fixture, as the tests of an app use it."""

import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tekhen.testing.errors import Failed, Refused, Stuck
from tests.harness.app import App

ROOT = Path(__file__).parents[2]
APP = App()
COUNT = APP.activity("t:f/work.count", "export default () => 0", returns="result<u32>")
ASK = APP.stub("t:f/person.ask")
WAIT = APP.workflow("t:f/flow.wait-cancellable", f"export default () => obelisk.call('{ASK}', [])")
APP.table("cron", name="daily", ffqn=COUNT, schedule="@daily")


@pytest.fixture
def manifest(tmp_path):
    return APP.write(tmp_path)


def test_the_manuals_tests_pass_in_a_pytest_of_their_own(tmp_path):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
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


def test_a_wait_that_cannot_end_says_so(tekhen, manifest):
    engine = tekhen(manifest)
    run = engine.submit(WAIT)
    with pytest.raises(Stuck, match="cannot come"):
        engine.result(run)
    engine.cancel(run)
    with pytest.raises(Failed, match="cancelled"):
        engine.result(run)


def test_skipping_fires_each_occurrence_of_a_cron(tekhen, manifest):
    calls = []
    engine = tekhen(manifest, activities={COUNT: lambda: calls.append(1) or 0}, crons=True)
    engine.skip(timedelta(days=7))
    assert len(calls) == 1 + 7
