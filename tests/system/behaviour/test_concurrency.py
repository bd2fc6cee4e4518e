"""`concurrency` and `rate`, and what shows of a run that waits for them, on each log."""

from datetime import datetime

import pytest

from tests.harness.app import App
from tests.harness.engine import failure_of, path_of
from tests.harness.waiting import eventually

pytestmark = pytest.mark.parametrize("engine", ["parked", "kafka"], indirect=True)

APP = App()
ASK = APP.stub("t:l/desk.ask")
ORDER = {"order": "record { customer-id: string }"}
SERVE = APP.workflow(
    "t:l/flow.serve-cancellable",
    f"""
    import {{ continueAsNew }} from "tekhen:workflow";
    export default (order) => {{
      const answer = obelisk.call('{ASK}', []);
      return answer === "again" ? continueAsNew(order) : answer;
    }}
    """,
    ORDER,
    concurrency={"limit": 1, "key": "/0/customer-id"},
)
SHARED = {"limit": 1, "group": "shared"}
INNER = APP.activity("t:l/work.inner", "export default () => 'inner'", concurrency=SHARED)
OUTER = APP.workflow(
    "t:l/flow.outer", f"export default () => obelisk.call('{INNER}', [])", concurrency=SHARED
)
CALLER = APP.workflow("t:l/flow.caller", f"export default (order) => obelisk.call('{SERVE}', [order])", ORDER)
FLAKY = "export default (order) => { if (order.customer_id.startsWith('bad')) throw 'down'; return 'ok'; }"
BACK_OFF = {"max_retries": 1, "retry_exp_backoff": {"hours": 1}}
KEYED = APP.activity(
    "t:l/work.keyed", FLAKY, ORDER, concurrency={"limit": 1, "key": "/0/customer_id"}, **BACK_OFF
)
UNKEYED = APP.activity("t:l/work.unkeyed", FLAKY, ORDER, concurrency={"limit": 1}, **BACK_OFF)
PACE = {"limit": 2, "per": {"milliseconds": 200}, "group": "provider"}
PAY = APP.activity("t:l/work.pay", "export default () => 'paid'", rate=PACE)
REFUND = APP.activity(
    "t:l/work.refund",
    "export default () => { throw 'no'; }",
    rate=PACE,
    max_retries=2,
    retry_exp_backoff={"milliseconds": 1},
)
HOURLY = APP.activity(
    "t:l/work.hourly", "export default () => 'done'", rate={"limit": 1, "per": {"hours": 1}, "group": "slow"}
)
RELAY = APP.workflow(
    "t:l/flow.relay-cancellable",
    f"""
    import {{ askStub }} from "t:l-obelisk-stub/desk";
    export default () => {{ askStub(obelisk.call('{ASK}', []), {{ ok: "relayed" }}); return "sent"; }}
    """,
    concurrency={"limit": 1},
)
BROKEN = APP.activity("t:l/work.broken", "export default () => { throw 'down'; }", max_retries=0)
EITHER = APP.workflow(
    "t:l/flow.either",
    f"export default (asks) => obelisk.call(asks ? '{ASK}' : '{BROKEN}', [])",
    {"asks": "bool"},
    concurrency={"limit": 1},
)


def submit_for(engine, customer, count, ffqn=SERVE):
    return [engine.submit(ffqn, {"customer_id": customer}) for _ in range(count)]


def answer(engine, run, value="served"):
    engine.wait_for(run, "blocked_by_join_set")
    engine.answer(f"{run}.o:1-ask_1", ok=value)


def wait_behind(engine, run, ahead):
    eventually(
        lambda: engine.status(run).get("waiting_for", {}).get("ahead") == ahead, f"{ahead} to be ahead"
    )


def metrics(engine):
    return engine.request("GET", "/metrics").text


def test_each_key_is_first_in_first_out_and_delays_no_other(engine):
    runs = submit_for(engine, "ada", 4)
    [other] = submit_for(engine, "bob", 1)
    answer(engine, other)
    assert engine.result(other) == {"ok": "served"}
    while runs:
        head = engine.wait_for(runs.pop(0), "blocked_by_join_set")
        assert [engine.status(run)["waiting_for"] for run in runs] == [
            {"limit": "concurrency", "ahead": ahead} for ahead in range(len(runs))
        ]
        assert all(engine.event_names(run) == ["created"] for run in runs)
        assert "waiting_for" not in engine.status(head)
        answer(engine, head)


def test_a_workflow_keeps_its_place_through_a_pause_and_a_new_run_and_a_cancel_frees_it(engine):
    first, second, third, fourth = submit_for(engine, "cy", 4)
    answer(engine, first, "again")
    successor = eventually(lambda: engine.status(first).get("continued_as"))
    engine.pause(engine.wait_for(successor, "blocked_by_join_set"))
    assert engine.cancel(second).status == 200
    wait_behind(engine, fourth, 1)
    assert engine.event_names(third) == ["created"]
    engine.unpause(successor)
    assert engine.cancel(first).status == 200
    for run in (third, fourth):
        answer(engine, run)


def test_a_run_can_answer_the_stub_of_a_retry_that_waits_behind_it(engine):
    cancelled = engine.wait_for(engine.submit(RELAY), "blocked_by_join_set")
    engine.cancel(cancelled)
    engine.result(cancelled)
    holder = engine.wait_for(engine.submit(RELAY), "blocked_by_join_set")
    retry = engine.request("POST", path_of(cancelled, "retry"), {}).json["ok"]
    wait_behind(engine, retry, 0)
    answer(engine, holder, f"{cancelled}.o:1-ask_1")
    assert engine.result(holder) == {"ok": "sent"}
    assert engine.result(f"{retry}.o:1-ask_1") == {"ok": "relayed"}
    assert "relayed" in engine.result(retry)["err"]  # It takes the answer for a stub's id.


def test_only_an_activity_with_a_key_keeps_its_place_through_a_back_off(engine, api):
    (keyed, behind), [unkeyed] = submit_for(engine, "bad", 2, KEYED), submit_for(engine, "bad", 1, UNKEYED)
    for run in (keyed, unkeyed):
        eventually(lambda run=run: "temporarily_failed" in engine.event_names(run))
    assert engine.run(UNKEYED, {"customer_id": "good"}) == {"ok": "ok"}
    assert engine.status(behind)["waiting_for"] == {"limit": "concurrency", "ahead": 0}
    api.retry_now(keyed)
    eventually(lambda: "temporarily_failed" in engine.event_names(behind))


def test_every_attempt_of_a_group_counts_against_its_rate(engine):
    runs = [engine.submit(ffqn) for ffqn in (REFUND, PAY, PAY, PAY)]
    assert [engine.result(run) for run in runs] == [{"err": "no"}] + [{"ok": "paid"}] * 3
    starts = sorted(
        datetime.fromisoformat(event["created_at"]).timestamp()
        for run in runs
        for event in engine.get(path_of(run, "events"))["events"]
        if "locked" in event["event"]
    )
    assert len(starts) == 6
    assert min(later - earlier for earlier, later in zip(starts, starts[2:], strict=False)) > 0.198


def test_a_child_that_needs_its_parents_place_fails_at_once(engine):
    parent = engine.submit(OUTER)
    engine.result(parent)
    assert parent in failure_of(engine.result(f"{parent}.o:1-inner_1"))["reason"]
    assert engine.run(INNER) == {"ok": "inner"}


def test_the_tree_the_page_and_the_metrics_say_what_a_run_waits_for(engine, account):
    runs = submit_for(engine, "dee-the-key", 2)
    caller = engine.submit(CALLER, {"customer_id": "dee-the-key"})
    child = f"{engine.wait_for(caller, 'blocked_by_join_set')}.o:1-serve-cancellable_1"
    wait_behind(engine, child, 1)
    words = "its concurrency limit, with 1 ahead"
    assert account.run("execution", "status", child).stdout == f"Waiting for {words}\n"
    assert f"waiting for {words}" in account.run("execution", "tree", caller).stdout
    summary = engine.get(path_of(caller, "timeline"))["summary"]
    assert summary == f"Waiting for flow.serve-cancellable to get past {words}."
    assert f'tekhen_executions_waiting{{function="{SERVE}",limit="concurrency"}} 2.0' in metrics(engine)
    assert "dee-the-key" not in metrics(engine)
    for run in (*runs, child):
        answer(engine, run)
    assert engine.result(caller) == {"ok": "served"}
    assert f'function="{SERVE}",limit=' not in metrics(engine)


def test_the_child_of_a_retry_that_waits_says_so(engine, account):
    failed = engine.submit(EITHER, False)
    assert engine.result(failed) == {"err": "down"}
    holder = engine.wait_for(engine.submit(EITHER, True), "blocked_by_join_set")
    retry = engine.request("POST", path_of(failed, "retry"), {}).json["ok"]
    child = f"{retry}.o:1-broken_1"
    assert engine.status(child)["waiting_for"] == {"limit": "parent"}
    assert "waiting for its parent's retry to start" in account.run("execution", "tree", retry).stdout
    summary = engine.get(path_of(child, "timeline"))["summary"]
    assert summary == "Waiting for the retry of work.broken's parent to start."
    account.run("execution", "pause", child)
    assert "waiting_for" not in engine.status(child)
    account.run("execution", "unpause", child)
    answer(engine, holder)
    assert engine.result(retry) == {"err": "down"}


def test_a_run_that_waits_for_a_rate_names_its_group(engine):
    assert engine.run(HOURLY) == {"ok": "done"}
    runs = [engine.submit(HOURLY) for _ in range(3)]
    assert [engine.status(run)["waiting_for"] for run in runs] == [
        {"limit": "rate", "group": "slow", "ahead": ahead} for ahead in range(3)
    ]
