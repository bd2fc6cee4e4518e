"""What an operator sees of a back-off and of a pause on failure."""

import pytest

from tests.harness.app import App
from tests.harness.engine import Engine
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

APP = App()
APP.activity(
    "t:o/work.pay",
    "export default () => { throw 'down'; }",
    max_retries=1,
    retry_exp_backoff={"hours": 1},
    on_failure="pause",
)
ORDER = APP.workflow("t:o/flow.order", "export default () => obelisk.call('t:o/work.pay', []);")
BUGGY = APP.workflow("t:o/flow.buggy", "export default () => missing;", on_failure="pause")


@pytest.mark.slow
def test_skipping_the_last_back_off_leads_to_a_pause_with_its_error_in_view(account, tmp_path):
    with Server(tmp_path / "server") as server:
        engine = Engine(server.start("-d", APP.write(tmp_path / "app")).url)
        account.env |= {"OBELISK_API_URL": server.url, "OBELISK_API_TOKEN": TOKEN}
        run = engine.wait_for(engine.submit(ORDER), "blocked_by_join_set")
        pay = f"{run}.o:1-pay_1"
        eventually(lambda: "temporarily_failed" in engine.event_names(pay))
        assert account.run("execution", "retry-now", pay).stdout == "Due now\n"
        engine.wait_for(pay, "paused")

        assert account.run("execution", "status", pay).stdout == 'Paused after a failure: "down"\n'
        assert 'paused: "down"' in account.run("execution", "tree", run).stdout
        assert engine.event_names(pay)[-3:] == ["backoff_skipped", "locked", "paused_on_failure"]
        summary = engine.get(f"/v1/executions/{run}/timeline")["summary"]
        assert summary == 'Waiting for someone to unpause work.pay (it failed: "down").'
        assert "it is paused; unpause it" in account.run("execution", "retry-now", pay, code=1).stderr

        engine.wait_for(engine.submit(BUGGY), "paused")
        metrics = engine.request("GET", "/metrics").text
        assert f'tekhen_workflow_bugs_total{{function="{BUGGY}"}} 1' in metrics


def test_run_says_why_it_waits_and_how_to_go_on(account, tmp_path):
    run = account.start("run", "-d", APP.write(tmp_path / "app"), BUGGY)
    run.expect(r"pause .*ReferenceError: missing is not defined.*\n.*execution unpause -a \S+ E_")
