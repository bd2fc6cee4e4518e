"""Stubs, pausing and replay."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.server import Server
from tests.harness.waiting import eventually
from tests.system.behaviour.shared_functions import (
    ASK,
    BLOCKED,
    ECHO,
    HANG,
    STUBBORN,
    UNKNOWN,
    SharedFunctions,
    answered,
    held,
    kind_of,
    messages,
    release,
)

APP = SharedFunctions()


def waiting_stub(engine):
    run = held(engine, engine.submit(STUBBORN))
    return run, f"{run}.n:gate_1"


@pytest.mark.parametrize("arm", ["ok", "err"])
def test_a_stub_takes_one_answer_any_number_of_times(engine, arm):
    run, stub = waiting_stub(engine)
    assert engine.answer(stub, **{arm: 7}).status == 422
    assert engine.event_names(stub) == ["created"]
    assert [engine.answer(stub, **{arm: "yes"}).status for _ in range(2)] == [200, 200]
    assert engine.result(run) == {arm: "yes"}
    others = [{arm: "no"}, {"err" if arm == "ok" else "ok": "yes"}, {arm: "yes"}]
    assert [engine.answer(stub, **other).status for other in others] == [409, 409, 200]
    assert (engine.event_names(stub), answered(engine, run)) == (["created", "finished"], ["n:gate_1"])


def test_only_a_workflow_can_submit_a_stub(engine):
    assert engine.request("POST", "/v1/executions", {"ffqn": ASK, "params": []}).status == 404


APP.stub("t:cast/people.measure", returns="result<record { width: f64, note: option<string> }>")
MEASURE = APP.flow("measure", "return call('t:cast/people.measure', []).width;", "result<f64>")


def test_answers_are_compared_as_typed_values(engine):
    run = engine.submit(MEASURE)
    stub = f"{run}.o:1-measure_1"
    assert engine.answer(stub, ok={"width": 2, "note": None}).status == 200
    assert (
        engine.request("PUT", path_of(stub, "stub"), b'{"ok": {"note": null, "width": 20e-1}}').status == 200
    )
    assert engine.result(run) == {"ok": 2}


def test_a_cancelled_stub_takes_no_answer(engine):
    run, stub = waiting_stub(engine)
    assert engine.cancel(stub).status == 200
    assert engine.answer(stub, ok="late").status == 409
    assert engine.result(run) == {"err": "execution_failed"}


ANSWERER = APP.flow(
    "answerer",
    """
    const outcome = attempt(() => stub(id, { ok: JSON.parse(value) }));
    hold("gate");
    return outcome;
    """,
    id="string",
    value="string",
)


def answer_from_another_tree(engine, stub, value):
    run = engine.submit(ANSWERER, stub, value)
    release(engine, run)
    return engine.result(run)["ok"]


def test_another_tree_hears_every_verdict(engine):
    run, stub = waiting_stub(engine)
    not_a_stub = engine.submit(BUSY_PARENT)
    for target, value, expected in [
        (stub, "7", "TypeCheckError"),
        (stub, '"yes"', "undefined"),
        (stub, '"yes"', "undefined"),
        (stub, '"no"', "Conflict"),
        (f"{UNKNOWN}.g:1_1", '"yes"', "ExecutionNotFound"),
        (engine.wait_for(f"{not_a_stub}.n:work_1", BLOCKED), '"yes"', "TypeCheckError"),
        (run, '"yes"', "stub failed"),
        ("nonsense", '"yes"', "stub failed"),
    ]:
        assert expected in answer_from_another_tree(engine, target, value)
    assert (engine.result(run), answered(engine, run)) == ({"ok": "yes"}, ["n:gate_1"])


LATE_STUB = APP.flow("late-stub", "hold('gate'); return hold('late');")


def test_a_refusal_replays_although_the_answer_would_now_succeed(engine):
    owner = engine.submit(LATE_STUB)
    run = held(engine, engine.submit(ANSWERER, f"{owner}.n:late_1", '"early"'))
    release(engine, owner)
    held(engine, owner, "late")
    assert engine.pause(run).status == engine.unpause(run).status == 200
    release(engine, run)
    assert "ExecutionNotFound" in engine.result(run)["ok"]
    assert engine.state(f"{owner}.n:late_1") == "pending_at"


FAMILY = APP.flow(
    "family",
    f"""
    const set = named("question"), helpers = named("helper"), id = set.submit(ASK, []);
    helpers.submit("{ANSWERER}", [id, '"from the child"']);
    return [set.joinNext(), attempt(() => stub(id, {{ ok: "mine" }})), helpers.joinNext()];
    """,
    "result<list<string>>",
)


def test_a_child_answers_its_parents_stub(engine):
    run = engine.submit(FAMILY)
    release(engine, f"{run}.n:helper_1")
    answer, own_attempt, childs_attempt = engine.result(run)["ok"]
    assert (answer, childs_attempt) == ("from the child", "undefined") and "Conflict" in own_attempt


def test_of_racing_answers_and_cancellations_exactly_one_wins(engine):
    for shift in range(4):
        run, stub = waiting_stub(engine)
        racers = {
            "a": lambda stub: engine.answer(stub, ok="a").status == 200,
            "b": lambda stub: engine.answer(stub, ok="b").status == 200,
            "c": lambda stub: answer_from_another_tree(engine, stub, '"c"') == "undefined",
            "execution_failed": lambda stub: engine.cancel(stub).status == 200,
        }
        with ThreadPoolExecutor() as pool:
            names = [*racers][shift:] + [*racers][:shift]
            races = {name: pool.submit(racers[name], stub) for name in names}
        assert [name for name, race in races.items() if race.result()] == [*engine.result(run).values()]
        assert answered(engine, run) == ["n:gate_1"]


BUSY_PARENT = APP.flow(
    "busy-parent",
    """
    const set = named("work");
    set.submit(STUBBORN, []);
    return set.joinNext() + call(ECHO, ["!"]);
    """,
)


def test_children_carry_on_under_a_paused_parent(engine):
    run = engine.wait_for(engine.submit(BUSY_PARENT), BLOCKED)
    assert [verb(run).status for verb in (engine.unpause, engine.pause, engine.pause)] == [422, 200, 422]
    assert "BlockedByJoinSet" in engine.status(run)["pending_state"]
    release(engine, f"{run}.n:work_1")
    engine.result(f"{run}.n:work_1")
    assert "PendingAt" in engine.status(run)["pending_state"]
    assert (answered(engine, run), engine.event_names(run)[-1]) == (["n:work_1"], "paused")
    assert engine.unpause(run).status == 200
    assert engine.result(run) == {"ok": "go!"}
    assert (engine.pause(run).status, engine.unpause(run).status) == (422, 422)


PLAIN = APP.flow("plain", "return text;", text="string")


@pytest.mark.parametrize("ffqn", [ECHO, PLAIN])
def test_an_execution_created_paused_waits(engine, ffqn):
    run = engine.submit(ffqn, "later", paused=True)
    assert engine.run(ffqn, "overtakes") == {"ok": "overtakes"}
    assert engine.state(run) == "paused"
    engine.unpause(run)
    assert engine.result(run) == {"ok": "later"}
    assert engine.event_names(run) == ["created", "paused", "unpaused", "locked", "finished"]


def test_a_running_activity_cannot_be_paused(engine):
    run = engine.wait_for(engine.submit(HANG), "locked")
    assert engine.pause(run).status == 422
    engine.cancel(run)


POLLER = APP.flow(
    "poller-cancellable",
    """
    const set = named("gate");
    set.submit(ASK, []);
    try {
      for (;;) {
        const answer = set.joinNextTry();
        if (answer) return answer;
      }
    } finally {
      console.log("finally");
    }
    """,
)


def test_a_workflow_that_polls_is_interrupted_by_a_pause_and_sees_its_response(engine):
    run = engine.wait_for(engine.submit(POLLER), "locked")
    assert engine.pause(run).status == 200
    assert engine.event_names(run)[-2:] == ["unlocked", "paused"]
    engine.unpause(run)
    release(engine, engine.wait_for(run, "locked"))
    assert (engine.result(run), messages(engine, run)) == ({"ok": "go"}, ["finally"])


def test_a_workflow_that_polls_lets_others_run_and_can_be_cancelled(engine):
    run = engine.wait_for(engine.submit(POLLER), "locked")
    assert engine.run(PLAIN, "other") == {"ok": "other"}
    engine.cancel(run)
    assert (kind_of(engine, run), messages(engine, run)) == ("cancelled", [])


DIARY = APP.flow(
    "diary",
    """
    const { randomString, executionIdGenerate } = obelisk;
    const drawn = [Math.random(), randomString(8, 9), executionIdGenerate(), Date.now()].join();
    console.log(drawn);
    const set = named("left-over");
    set.submit(ASK, []);
    for (let i = 0; i < 3; i++) {
      console.log("before", i);
      hold(`gate-${i}`);
      console.log("after", i);
    }
    set.close();
    console.log("closed");
    attempt(() => stub(`${other}.g:1_1`, { ok: "" }));
    console.log("answered");
    return drawn;
    """,
    other="string",
)


def test_replay_repeats_values_and_no_log_line(engine):
    run = engine.submit(DIARY, UNKNOWN)
    for gate in ("gate-0", "gate-1", "gate-2"):
        engine.pause(held(engine, run, gate))
        release(engine, run, gate)
        engine.unpause(run)
    drawn = engine.result(run)["ok"]
    steps = [f"{word} {i}" for i in range(3) for word in ("before", "after")]
    assert messages(engine, run) == [drawn, *steps, "closed", "answered"]


CHATTY = APP.flow("chatty-cancellable", "for (let i = 0; i < 700; i++) console.log(i); return hold('gate');")


def test_lines_that_span_several_decisions_are_stored_once(engine):
    run = engine.submit(CHATTY)
    release(engine, run)
    engine.result(run)
    lines, after = [], {}
    while page := engine.get(path_of(run, "logs"), length=200, direction="newer", **after):
        lines += [line["message"] for line in page]
        after = {"cursor": page[-1]["cursor"]}
    assert lines == [str(i) for i in range(700)]


BEFORE = "named('left-over').submit(ASK, []); call(ECHO, ['a']); sleep({ milliseconds: 1 }); Math.random();"
CHANGES = {
    "params": ("['a']", "['b']"),
    "function": ("call(ECHO", "call(FAIL"),
    "duration": ("milliseconds: 1", "milliseconds: 2"),
    "set-name": ("left-over", "other"),
    "random-range": ("Math.random()", "obelisk.randomU64(0, 5)"),
    "early-end": ("call(ECHO", "return ''; call(ECHO"),
}


def deployment(changed):
    app, by_name = SharedFunctions(), {"exec": {"locking_strategy": "by_ffqns"}}
    for name, change in CHANGES.items():
        body = BEFORE.replace(*change) if changed else BEFORE
        app.flow(name, f"try {{ {body} return hold('gate'); }} catch {{ return 'caught'; }}", keys=by_name)
    ending = f"hold('gate'); return '{'new' if changed else 'old'} code';"
    app.flow("follows", ending, keys=by_name)
    app.flow("stays", ending, keys={"exec": {"locking_strategy": "by_component_digest"}})
    app.flow("broken-cancellable", "throw 'no';" if changed else ending, keys=by_name)
    return app


@pytest.mark.slow
def test_changed_code_runs_only_by_name_and_must_match_the_history(tmp_path):
    with Server(tmp_path) as server:
        engine = Engine(server.start("-d", deployment(changed=False).write(tmp_path / "old")).url)
        names = [*CHANGES, "follows", "stays", "broken-cancellable"]
        runs = {name: held(engine, engine.submit(f"t:cast/flow.{name}")) for name in names}
        server.stop()
        server.start("-d", deployment(changed=True).write(tmp_path / "new"))

        engine.cancel(broken := runs.pop("broken-cancellable"))
        assert kind_of(engine, broken) == kind_of(engine, f"{broken}.n:gate_1") == "cancelled"
        for run in runs.values():
            release(engine, run)
        assert engine.result(runs["follows"]) == {"ok": "new code"}
        assert engine.result(runs["stays"]) == {"ok": "old code"}
        for name in CHANGES:
            assert kind_of(engine, runs[name]) == "nondeterminism_detected", name
            assert kind_of(engine, f"{runs[name]}.n:left-over_1") == "cancelled"
        detail = failure_of(engine.result(runs["params"]))["detail"]
        assert "version 5" in detail and '["a"]' in detail and '["b"]' in detail


@pytest.mark.slow
def test_a_crash_spends_no_retry_and_loses_no_teardown_or_delay(tmp_path):
    app = SharedFunctions()
    once = app.activity(
        "t:cast/work.once",
        "export default () => new Promise(resolve => setTimeout(resolve, 3_600_000))",
        max_retries=0,
        exec={"lock_expiry": {"hours": 2}},
    )
    guard = app.flow("guard-cancellable", "named('old').submit(ASK, []); return call(STUBBORN, []);")
    nap = app.flow("nap", "hold('gate'); sleep({ milliseconds: 500 }); return 'awake';")
    with Server(tmp_path) as server:
        engine = Engine(server.start("-d", app.write(tmp_path / "app")).url)
        running, run = engine.wait_for(engine.submit(once), "locked"), engine.submit(guard)
        barrier = held(engine, f"{run}.o:1-stubborn_1")
        engine.cancel(run)
        release(engine, sleeper := engine.submit(nap))
        eventually(lambda: any(step["join_set_id"] == "o:1-sleep" for step in engine.steps(sleeper)))
        steps = engine.steps(sleeper)
        server.kill()
        server.start()

        assert engine.result(sleeper) == {"ok": "awake"}
        assert engine.steps(sleeper)[4] == steps[4] and "expires_at" in steps[4]["request"]
        eventually(lambda: engine.event_names(running) == ["created", "locked", "unlocked", "locked"])
        engine.cancel(running)
        assert engine.state(run) == "cancelling"
        release(engine, barrier)
        assert kind_of(engine, run) == kind_of(engine, f"{run}.n:old_1") == "cancelled"
