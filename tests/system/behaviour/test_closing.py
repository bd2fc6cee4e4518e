"""Join sets, how they close, and cancellation."""

import pytest

from tekhen.formats.limits import CLOSE_STEPS
from tests.harness.waiting import eventually
from tests.system.behaviour.shared_functions import (
    BLOCKED,
    HANG,
    STUBBORN,
    YIELDING,
    SharedFunctions,
    answered,
    held,
    instant,
    kind_of,
    messages,
    recorded,
    release,
)

APP = SharedFunctions()


def closing_waits(engine, run):
    return [step["join_set_id"] for step in engine.steps(run) if step.get("closing")]


NUMBERING = APP.flow(
    "numbering",
    """
    const first = obelisk.createJoinSet(), batch = named("batch/7"), second = obelisk.createJoinSet();
    attempt(() => first.submit("t:cast/work.missing", []));
    const ids = [first.submit(ECHO, ["a"]), first.submitDelay(null), batch.submit(ECHO, ["b"])];
    ids.push(second.submitDelay(null), second.submitDelay(null));
    call(ECHO, ["c"]);
    sleep(null);
    Date.now();
    sleep(null, "nap");
    return ids;
    """,
    "result<list<string>, string>",
)


def test_ids_count_per_kind_and_a_refused_submit_uses_one_up(engine):
    run = engine.submit(NUMBERING)
    delay = f"Delay_{run[2:]}"
    expected = [f"{run}.g:1_2", f"{delay}.g:1_1", f"{run}.n:batch/7_1", f"{delay}.g:2_1", f"{delay}.g:2_2"]
    assert engine.result(run) == {"ok": expected}
    created = [step["join_set_id"] for step in engine.steps(run) if step["type"] == "join_set_create"]
    assert created == ["g:1", "n:batch/7", "g:2", "o:1-echo", "o:2-sleep", "o:3-sleep", "o:4-nap"]
    assert recorded(engine, expected[2], "created")[0]["parent"] == [run, "n:batch/7"]
    versions = [event["version"] for event in engine.events(run)]
    assert versions == list(range(len(versions)))


IN_ORDER = APP.flow(
    "in-order",
    """
    const set = named("three");
    for (let i = 0; i < 3; i++) set.submit(ASK, []);
    hold("gate");
    return [set.joinNext(), set.joinNextTry(), set.joinNext()].join("");
    """,
)


def test_responses_come_in_completion_order_and_wake_only_their_own_set(engine):
    run = held(engine, engine.submit(IN_ORDER))
    for number, value in [(3, "c"), (1, "a"), (2, "b")]:
        engine.answer(f"{run}.n:three_{number}", ok=value)
    state = engine.status(run)["pending_state"]
    assert (state["status"], state["join_set_id"], state["closing"]) == (BLOCKED, "n:gate", False)
    release(engine, run)
    assert engine.result(run) == {"ok": "cab"}
    assert closing_waits(engine, run) == []


EXHAUSTED = APP.flow(
    "exhausted",
    """
    const set = named("once");
    attempt(() => set.submit(ECHO, [1]));
    const seen = [attempt(() => set.joinNext())];
    const id = set.submit(ASK, []);
    seen.push(attempt(() => set.joinNextTry()));
    stub(id, { ok: "found" });
    seen.push(set.joinNextTry(), attempt(() => set.joinNextTry()), attempt(() => set.joinNext()));
    set.close();
    seen.push(attempt(() => named("once")).split(":")[0]);
    hold("gate");
    return seen;
    """,
    "result<list<string>, string>",
)


def test_an_exhausted_set_takes_new_members_but_its_name_is_spent(engine):
    run = engine.submit(EXHAUSTED)
    release(engine, run)
    empty = "JoinSetEmpty: all responses processed"
    assert engine.result(run) == {
        "ok": [empty, "undefined", "found", empty, empty, "Failed to create named join set"]
    }
    steps = [step for step in engine.steps(run) if step.get("join_set_id") == "n:once"]
    assert [step.get("outcome", step["type"]) for step in steps] == [
        "join_set_create",
        "join_set_request",
        "join_next_too_many",
        "join_set_request",
        "pending",
        "found",
        "all_processed",
        "join_next_too_many",
    ]


MIXED = APP.flow(
    "mixed",
    """
    const old = named("old"), young = named("young");
    old.submit(ASK, []);
    young.submit(ASK, []);
    young.submitDelay(NEVER);
    young.submit(FAIL, ["ignored"]);
    young.submit(ASK, []);
    young.submitDelay(NEVER);
    hold("gate");
    if (ending === "throw") throw "thrown";
    return ending === "mistype" ? 7 : "returned";
    """,
    ending="string",
)


@pytest.mark.parametrize(
    ("ending", "outcome"), [("return", "ok"), ("throw", "err"), ("mistype", "execution_failure")]
)
def test_any_ending_cancels_members_newest_first(engine, ending, outcome):
    run = engine.submit(MIXED, ending)
    failed = engine.wait_for(f"{run}.n:young_2", "finished")
    release(engine, run)
    assert outcome in engine.result(run)
    assert answered(engine, run) == [
        "n:young_2",
        "n:gate_1",
        "Delay n:young_2",
        "n:young_3",
        "Delay n:young_1",
        "n:young_1",
        "n:old_1",
    ]
    assert closing_waits(engine, run) == ["n:young"] * 5 + ["n:old"]
    assert engine.result(failed) == {"err": "ignored"}
    assert kind_of(engine, f"{run}.n:old_1") == "cancelled"


BARRIER = APP.flow(
    "barrier-cancellable",
    """
    named("old").submit(ASK, []);
    const set = named("young");
    for (const ffqn of [STUBBORN, YIELDING, HANG]) set.submit(ffqn, []);
    if (hold("gate") === "close") {
      set.close();
      set.close();
      call(ECHO, ["after the close"]);
    }
    return "done";
    """,
)


@pytest.mark.parametrize("how", ["end", "close", "cancel"])
def test_a_close_waits_for_a_workflow_that_it_cannot_cancel(engine, how):
    run = engine.submit(BARRIER)
    stubborn, yielding = held(engine, f"{run}.n:young_1"), held(engine, f"{run}.n:young_2")
    running = engine.wait_for(f"{run}.n:young_3", "locked")
    if how == "cancel":
        assert engine.cancel(run).status == 200
    else:
        release(engine, run, value=how)
    for cancelled in (yielding, f"{yielding}.n:gate_1", running):
        assert kind_of(engine, cancelled) == "cancelled"

    state = engine.status(run)["pending_state"]
    if how == "cancel":
        assert state["status"] == "cancelling"
        assert engine.cancel(run).json == {"err": "already cancelling"}
        assert engine.pause(run).status == 422
    else:
        assert (state["status"], state["join_set_id"], state["closing"]) == (BLOCKED, "n:young", True)
    assert (engine.state(f"{run}.n:old_1"), engine.state(f"{run}.o:1-echo_1")) == ("pending_at", None)

    engine.answer(f"{stubborn}.n:gate_1", err="discarded")
    assert kind_of(engine, run) == "cancelled" if how == "cancel" else engine.result(run) == {"ok": "done"}
    assert engine.result(stubborn) == {"err": "discarded"}
    assert engine.state(f"{run}.o:1-echo_1") == ("finished" if how == "close" else None)
    assert closing_waits(engine, run)[-4:] == ["n:young"] * 3 + ["n:old"]


def test_a_workflow_can_be_paused_or_cancelled_while_it_closes(engine):
    run = engine.submit(BARRIER)
    stubborn = held(engine, f"{run}.n:young_1")
    release(engine, run)
    engine.result(f"{run}.n:young_3")
    assert engine.pause(run).status == 200
    release(engine, stubborn)
    engine.result(stubborn)
    assert (engine.state(run), engine.state(f"{run}.n:old_1")) == ("paused", "pending_at")
    assert engine.cancel(run).status == 200
    assert kind_of(engine, run) == kind_of(engine, f"{run}.n:old_1") == "cancelled"


GRANDPARENT = APP.flow("grandparent", f"return call('{BARRIER}', []);")


def test_a_parent_hears_of_its_child_only_after_the_grandchildren(engine):
    run = engine.submit(GRANDPARENT)
    child = f"{run}.o:1-barrier-cancellable_1"
    release(engine, child)
    engine.result(f"{child}.n:young_3")
    assert engine.responses(run) == []
    release(engine, f"{child}.n:young_1")
    assert engine.result(run) == {"ok": "done"}
    assert {engine.state(each) for each in engine.descendants(run)} == {"finished"}


CROWD = APP.flow(
    "crowd-cancellable",
    """
    const set = named("crowd");
    for (let i = 0; i < pairs; i++) {
      set.submit(ASK, []);
      set.submitDelay(NEVER);
    }
    if (hold("gate") === "close") set.close();
    return call(ECHO, ["done"]);
    """,
    pairs="u32",
)


@pytest.mark.parametrize("how", ["end", "close", "cancel"])
def test_a_close_too_large_for_one_event_keeps_its_order(engine, how):
    pairs = CLOSE_STEPS // 2 + 20
    run = held(engine, engine.submit(CROWD, pairs))
    if how == "cancel":
        engine.cancel(run)
        assert kind_of(engine, run) == "cancelled"
    else:
        release(engine, run, value=how)
        assert engine.result(run) == {"ok": "done"}
    expected = [f"{kind}n:crowd_{number}" for number in range(pairs, 0, -1) for kind in ("Delay ", "")]
    assert [member for member in answered(engine, run) if "crowd" in member] == expected
    assert closing_waits(engine, run).count("n:crowd") == 2 * pairs


NESTED = APP.flow(
    "nested-cancellable",
    """
    try {
      await null;
      return depth ? call("t:cast/flow.nested-cancellable", [depth - 1]) : hold("gate");
    } catch {
      console.log("caught");
      await null;
      return call(ECHO, ["caught"]);
    } finally {
      console.log("finally");
      await null;
      call(ECHO, ["finally"]);
    }
    """,
    depth="u32",
)


def nested_runs(engine, depth):
    run = engine.submit(NESTED, depth)
    chain = [run + ".o:1-nested-cancellable_1" * level for level in range(depth + 1)]
    held(engine, chain[-1])
    return chain


def test_cancelling_is_recursive_and_runs_no_catch_or_finally(engine):
    chain = nested_runs(engine, 3)
    assert engine.cancel(chain[0]).json == {"ok": "cancellation requested"}
    assert kind_of(engine, chain[0]) == "cancelled"
    assert engine.descendants(chain[0]) == [*chain[1:], f"{chain[-1]}.n:gate_1"]
    for run in chain:
        assert engine.event_names(run)[-3:] == ["cancellation_requested", "join_next", "finished"]
        assert (kind_of(engine, run), messages(engine, run)) == ("cancelled", [])
    assert engine.cancel(chain[0]).json == {"err": "already finished"}


def test_the_parent_of_a_cancelled_child_goes_on(engine):
    parent, child = nested_runs(engine, 1)
    engine.cancel(child)
    assert engine.result(parent) == {"ok": "caught"}
    assert (messages(engine, parent), messages(engine, child)) == (["caught", "finally"], [])


def test_pausing_runs_no_catch_or_finally(engine):
    [run] = nested_runs(engine, 0)
    assert (engine.pause(run).status, engine.unpause(run).status) == (200, 200)
    release(engine, run)
    assert engine.result(run) == {"ok": "go"}
    assert messages(engine, run) == ["finally"]
    assert engine.descendants(run) == [f"{run}.n:gate_1", f"{run}.o:1-echo_1"]


def test_an_ordinary_workflow_cannot_be_cancelled(engine):
    run = held(engine, engine.submit(STUBBORN))
    assert engine.cancel(run).status == 422
    release(engine, run)
    assert engine.result(run) == {"ok": "go"}


SPIN = APP.activity(
    "t:cast/work.spin",
    "export default () => { console.log('began'); for (;;); }",
    exec={"lock_expiry": {"hours": 1}},
)
SPINNING_FLOW = APP.flow("spin-cancellable", "try { for (;;); } finally { call(ECHO, ['finally']); }")


@pytest.mark.parametrize("ffqn", [HANG, SPIN, SPINNING_FLOW])
def test_running_code_is_stopped_and_not_retried(engine, ffqn):
    run = engine.wait_for(engine.submit(ffqn), "locked")
    if ffqn == SPIN:  # An activity is locked before its code begins.
        eventually(lambda: engine.logs(run))
    assert engine.cancel(run).status == 200
    assert kind_of(engine, run) == "cancelled"
    assert engine.event_names(run) == ["created", "locked", "cancellation_requested", "finished"]


@pytest.mark.parametrize("ffqn", [HANG, YIELDING])
def test_a_paused_execution_is_cancelled_without_running(engine, ffqn):
    run = engine.submit(ffqn, paused=True)
    engine.cancel(run)
    assert kind_of(engine, run) == "cancelled"
    assert engine.event_names(run) == ["created", "paused", "cancellation_requested", "finished"]


PATIENT = APP.activity(
    "t:cast/work.patient", "export default () => { throw 'no'; }", retry_exp_backoff={"hours": 1}
)


def test_an_activity_is_cancelled_while_it_backs_off(engine):
    run = engine.submit(PATIENT)
    eventually(lambda: recorded(engine, run, "temporarily_failed"))
    engine.cancel(run)
    assert kind_of(engine, run) == "cancelled"
    assert engine.event_names(run)[2:] == ["temporarily_failed", "cancellation_requested", "finished"]


SINGLE = APP.activity(
    "t:cast/work.single",
    "export default () => new Promise(resolve => setTimeout(resolve, 3_600_000))",
    exec={"lock_expiry": {"hours": 2}, "instance_limiter": 1},
)


def test_a_queued_activity_is_cancelled_without_running(engine):
    first = engine.wait_for(engine.submit(SINGLE), "locked")
    second, third = engine.submit(SINGLE), engine.submit(SINGLE)
    engine.cancel(second)
    assert engine.event_names(second) == ["created", "cancellation_requested", "finished"]
    engine.cancel(first)
    engine.cancel(engine.wait_for(third, "locked"))
    assert kind_of(engine, first) == kind_of(engine, third) == "cancelled"
    started = instant(recorded(engine, third, "locked")[0]["created_at"])
    # Trees have clocks of their own, which agree to the millisecond.
    assert (started - instant(engine.events(first)[2]["created_at"])).total_seconds() > -0.001
