"""Whole applications in small: the shapes that people build from stubs, join sets and delays."""

import re

import pytest

from tests.harness import manual
from tests.harness.engine import path_of
from tests.harness.waiting import eventually
from tests.system.behaviour.shared_functions import (
    BLOCKED,
    SharedFunctions,
    answered,
    delay_of,
    held,
    kind_of,
    recorded,
    release,
)

APP = SharedFunctions()
TEXTS = "result<list<string>, string>"


def calls(engine, run):
    """(function, parameters) of each child, in the order of submission."""
    requests = [step.get("request", {}) for step in engine.steps(run)]
    return [(each["target_ffqn"].split(".")[-1], each["params"]) for each in requests if "params" in each]


APP.stub("t:shop/boss.sign", {"order": "string"})
APPROVAL = APP.workflow(
    "t:shop/flow.approval",
    """
    import { createJoinSet } from "obelisk:workflow@1.0.0";
    import { signSubmit, signAwaitNext } from "t:shop-obelisk-ext/boss";
    import { echo } from "t:cast/work";
    export default function (order) {
      const signatures = createJoinSet();
      echo(signSubmit(signatures, order));
      return `${order}: ${signAwaitNext(signatures)}`;
    }
    """,
    {"order": "string"},
)


@pytest.mark.parametrize(
    ("answer", "expected"), [({"ok": "signed"}, {"ok": "desk: signed"}), ({"err": "no"}, {"err": "no"})]
)
def test_an_approver_is_told_the_stub_and_answers_it(engine, answer, expected):
    run = engine.submit(APPROVAL, "desk")
    notified = engine.result(engine.wait_for(f"{run}.o:1-echo_1", "finished"))["ok"]
    assert engine.answer(notified, **answer).status == 200
    assert engine.result(run) == expected


APP.stub("t:shop/feed.note", {"stage": "string"})
PROGRESS = APP.flow(
    "progress",
    """
    const feed = named("feed");
    for (const stage of ["picked", "packed", "sent"]) {
      stub(feed.submit("t:shop/feed.note", [stage]), { ok: stage.toUpperCase() });
      feed.joinNext();
      call(ECHO, [stage]);
    }
    return hold("gate");
    """,
)


def test_observers_read_a_running_workflows_own_events(engine):
    run = held(engine, engine.submit(PROGRESS))

    def published():
        requests = [step["request"] for step in engine.steps(run) if "request" in step]
        stages = {request["child_execution_id"]: request["params"] for request in requests}
        page = engine.get(path_of(run, "responses"), join_set="n:feed")["responses"]
        notes = [response["event"]["event"]["event"] for response in page]
        return [(*stages[note["child_execution_id"]], note["result"]["ok"]["value"]) for note in notes]

    expected = [("picked", "PICKED"), ("packed", "PACKED"), ("sent", "SENT")]
    assert published() == expected
    assert engine.pause(run).status == engine.unpause(run).status == 200
    release(engine, run)
    assert (engine.result(run), published()) == ({"ok": "go"}, expected)


APP.activity(
    "t:shop/stock.price",
    "export default item => { if (item === 'unicorn') throw 'permanent_unknown'; return item.length; }",
    {"item": "string"},
    "result<u32, variant { permanent-unknown, execution-failed }>",
)
SET_EACH = APP.workflow(
    "t:shop/flow.set-each",
    """
    import { priceSubmit, priceAwaitNext } from "t:shop-obelisk-ext/stock";
    export default function (items) {
      const sets = items.map(name => obelisk.createJoinSet({ name }));
      sets.forEach((set, i) => priceSubmit(set, items[i]));
      return sets.map(set => {
        try { return `${priceAwaitNext(set)}`; } catch (error) { return error.value; }
      });
    }
    """,
    {"items": "list<string>"},
    TEXTS,
)
ONE_SET = APP.flow(
    "one-set",
    """
    const set = obelisk.createJoinSet(), prices = new Map();
    const ids = items.map(item => set.submit("t:shop/stock.price", [item]));
    while (prices.size < ids.length) {
      let price;
      try { price = `${set.joinNext()}`; } catch (error) { price = error.value; }
      prices.set(set.lastId, price);
    }
    return ids.map(id => prices.get(id));
    """,
    TEXTS,
    items="list<string>",
)


@pytest.mark.parametrize("ffqn", [SET_EACH, ONE_SET])
def test_a_fan_out_matches_results_to_inputs(engine, ffqn):
    items = ["unicorn", *("x" * size for size in range(1, 13))]
    assert engine.run(ffqn, items) == {"ok": ["permanent_unknown", *map(str, range(1, 13))]}


POLLING = APP.flow(
    "polling",
    """
    for (let round = 1; round <= 3; round++) {
      if (hold(`probe-${round}`) === "ready") return `ready in round ${round}`;
      sleep({ milliseconds: 5 });
    }
    throw "gave up";
    """,
)


@pytest.mark.parametrize(
    ("probes", "expected"), [(["no", "ready"], {"ok": "ready in round 2"}), (["no"] * 3, {"err": "gave up"})]
)
def test_polling_ends_with_success_or_at_its_bound(engine, probes, expected):
    run = engine.submit(POLLING)
    for number, probe in enumerate(probes, 1):
        release(engine, run, f"probe-{number}", probe)
    assert engine.result(run) == expected


MAILBOX = APP.flow(
    "mailbox",
    """
    const set = named("box"), seen = [];
    let inbox = set.submit(ASK, []);
    set.submitDelay(NEVER);
    for (;;) {
      const message = attempt(() => set.joinNext());
      if (set.lastId !== inbox) {
        seen.push("tick");
        continue;
      }
      if (message === "stop") return seen;
      inbox = set.submit(ASK, []);
      seen.push(message === "work" ? hold("gate") : message);
    }
    """,
    TEXTS,
)


def test_a_mailbox_keeps_what_arrives_while_it_is_busy_or_paused(engine):
    run = engine.submit(MAILBOX)
    engine.answer(f"{run}.n:box_1", ok="work")
    held(engine, run)
    assert [engine.answer(f"{run}.n:box_2", ok="while busy").status for _ in range(2)] == [200, 200]
    release(engine, run, value="worked")
    engine.wait_for(f"{run}.n:box_3")
    engine.pause(run)
    engine.cancel(delay_of(run, "n:box_1"))
    engine.answer(f"{run}.n:box_3", ok="while paused")
    engine.unpause(run)
    engine.answer(f"{run}.n:box_4", ok="stop")
    assert engine.result(run) == {"ok": ["worked", "while busy", "tick", "while paused"]}


APP.stub("t:shop/desk.request", {"reply-to": "string"})
RPC = APP.flow(
    "rpc-cancellable",
    """
    const reply = named("reply").submit(ASK, []), race = named("race");
    race.submit("t:shop/desk.request", [reply]);
    race.submitDelay(NEVER);
    stub(reply, { ok: race.joinNext().toUpperCase() });
    return "served";
    """,
)


def test_a_caller_gets_its_reply_or_is_released(engine):
    served, cancelled = (engine.wait_for(engine.submit(RPC), BLOCKED) for _ in range(2))
    [reply] = calls(engine, served)[-1][1]
    assert [engine.answer(f"{served}.n:race_1", ok="ping").status for _ in range(2)] == [200, 200]
    assert (engine.result(reply), engine.result(served)) == ({"ok": "PING"}, {"ok": "served"})
    engine.cancel(cancelled)
    assert kind_of(engine, f"{cancelled}.n:reply_1") == "cancelled"


SUPERVISOR = APP.flow(
    "supervisor",
    """
    call(ECHO, ["create"]);
    try {
      return call(YIELDING, []);
    } catch (error) {
      throw error.cancelled ? "called off" : `rolled back: ${error.value}`;
    } finally {
      call(ECHO, ["delete"]);
    }
    """,
)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"ok": "built"}, {"ok": "built"}),
        ({"err": "broke"}, {"err": "rolled back: broke"}),
        (None, {"err": "called off"}),
    ],
)
def test_a_saga_cleans_up_once_however_its_child_ends(engine, answer, expected):
    run = engine.submit(SUPERVISOR)
    child = held(engine, f"{run}.o:2-yielding-cancellable_1")
    assert engine.cancel(run).status == 422
    if answer:
        engine.answer(f"{child}.n:gate_1", **answer)
    else:
        engine.cancel(child)
    assert engine.result(run) == expected
    assert calls(engine, run) == [("echo", ["create"]), ("yielding-cancellable", []), ("echo", ["delete"])]
    assert engine.result(f"{run}.o:3-echo_1") == {"ok": "delete"}


RACING_SUPERVISOR = APP.flow(
    "racing-supervisor",
    """
    const race = named("race");
    race.submit(STUBBORN, []);
    const stop = race.submit(ASK, []);
    try {
      return race.joinNext();
    } catch (error) {
      return error.cancelled && race.lastId === stop ? "stopped" : "failed";
    } finally {
      call(ECHO, ["delete"]);
    }
    """,
)


def test_a_supervisor_told_to_stop_cleans_up_and_then_waits_for_its_child(engine):
    run = engine.submit(RACING_SUPERVISOR)
    child = held(engine, f"{run}.n:race_1")
    engine.cancel(f"{run}.n:race_2")
    eventually(lambda: engine.status(run)["pending_state"].get("closing"))
    assert engine.state(f"{run}.o:1-echo_1") == "finished" and not recorded(engine, run, "finished")
    release(engine, child)
    assert engine.result(run) == {"ok": "stopped"}


def test_a_supervisor_whose_child_wins_cancels_its_stop_signal(engine):
    run = engine.submit(RACING_SUPERVISOR)
    release(engine, f"{run}.n:race_1")
    assert engine.result(run) == {"ok": "go"}
    assert answered(engine, run) == ["n:race_1", "o:1-echo_1", "n:race_2"]
    assert kind_of(engine, f"{run}.n:race_2") == "cancelled"


PAGE = manual.page("executions.md").read_text()
[EXAMPLE] = re.findall(r"```js\n(.*?)```", PAGE, re.DOTALL)
APP.stub("shop:store/manager.decide")
DOCUMENTED = APP.workflow("shop:store/flows.decide-in-time", EXAMPLE)


def test_the_manuals_example_cancels_the_member_that_lost(engine):
    run = engine.submit(DOCUMENTED)
    release(engine, run, "decision", "yes")
    assert engine.result(run) == {"ok": "yes"}
    assert engine.responses(run)[1]["result"] == {"Err": None}
