"""Pausing a function, on each log. A run of another function shows that the engine has had its chance."""

from contextlib import closing

import pytest

from tekhen.client import Client
from tests.cli.harness import Account
from tests.harness.app import App
from tests.harness.server import TOKEN
from tests.harness.waiting import eventually

APP = App()
ASK = "t:p/desk.ask"
APP.stub(ASK)
PAY = APP.activity("t:p/work.pay", "export default () => 'paid'", max_retries=0)
FLAKY = APP.activity(
    "t:p/work.flaky", "export default () => { throw 'down'; }", max_retries=1, retry_exp_backoff={"hours": 1}
)
OTHER = APP.activity("t:p/work.other", "export default () => 'other'")
ORDER = APP.workflow("t:p/flow.order", f"export default () => obelisk.call('{PAY}', [])")
ASKING = APP.workflow("t:p/flow.asking", f"export default () => obelisk.call('{ASK}', [])")


@pytest.fixture
def client(engine):
    with Client(engine.url, TOKEN) as made:
        yield made
        made.unpause_all_functions()


def have_not_started(engine, runs):
    assert [engine.run(OTHER) for _ in range(3)] == [{"ok": "other"}] * 3
    return all(engine.event_names(run) == ["created"] for run in runs)


def test_an_activity_waits_whoever_starts_it(engine, client):
    client.pause_function(PAY)
    direct = [engine.submit(PAY) for _ in range(8)]
    orders = [engine.wait_for(engine.submit(ORDER), "blocked_by_join_set") for _ in range(8)]
    assert have_not_started(engine, [*direct, *(f"{order}.o:1-pay_1" for order in orders)])
    summary = engine.get(f"/v1/executions/{orders[0]}/timeline")["summary"]
    assert summary == "Waiting for someone to unpause the function work.pay."
    assert engine.cancel(direct.pop()).status == 200
    client.unpause_function(PAY)
    assert [engine.result(run) for run in direct + orders] == [{"ok": "paid"}] * 15


def test_no_retry_is_spent(engine, client):
    run = engine.submit(FLAKY)
    eventually(lambda: "temporarily_failed" in engine.event_names(run))
    client.pause_function(FLAKY)
    client.retry_now(run)
    assert have_not_started(engine, [])
    assert engine.event_names(run).count("locked") == 1
    client.unpause_function(FLAKY)
    assert engine.result(run) == {"err": "down"}


def test_a_workflow_that_has_begun_goes_on_and_a_new_one_waits(engine, client):
    begun = engine.wait_for(engine.submit(ASKING), "blocked_by_join_set")
    client.pause_function(ASKING)
    new = engine.submit(ASKING)
    engine.answer(f"{begun}.o:1-ask_1", ok="yes")
    assert engine.result(begun) == {"ok": "yes"}
    assert have_not_started(engine, [new])
    client.unpause_function(ASKING)
    engine.wait_for(new, "blocked_by_join_set")


@pytest.mark.slow
def test_all_but_one_on_the_command_line(engine, client, tmp_path):
    with closing(Account(tmp_path)) as account:
        account.env |= {"OBELISK_API_URL": engine.url, "OBELISK_API_TOKEN": TOKEN}
        assert account.run("function", "pause", "--all").stdout == "Paused all functions\n"
        assert account.run("function", "unpause", ".../work.other").stdout == f"Unpaused {OTHER}\n"
        listed = account.run("function", "list").stdout.splitlines()
        assert {ASK, OTHER, f"{PAY}  paused", f"{ORDER}  paused"} < set(listed)
        runs = [engine.submit(ORDER), engine.submit(PAY)]
        assert have_not_started(engine, runs)
        assert "either FFQN or --all" in account.run("function", "pause", code=2).stderr
        account.run("function", "unpause", "--all")
    assert [engine.result(run) for run in runs] == [{"ok": "paid"}] * 2


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 422, "either `ffqn` or"),
        ({"all": False}, 422, "either `ffqn` or"),
        ({"ffqn": PAY, "all": True}, 422, "either `ffqn` or"),
        ({"ffqn": f"{PAY}s"}, 404, PAY),
        ({"ffqn": ASK}, 422, "not a workflow or an activity"),
        ({"ffqn": 1}, 422, "ffqn"),
        ({"function": PAY}, 400, "function"),
    ],
)
def test_bad_input_pauses_nothing(engine, body, status, cause):
    reply = engine.request("PUT", "/v1/functions/pause", body)
    assert (reply.status, cause in reply.text) == (status, True)
    assert not any(each.get("paused") for each in engine.get("/v1/functions"))
