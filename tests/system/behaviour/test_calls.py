from tests.harness.app import App

APP = App()
ADD = APP.activity(
    "t:calls/math.add", "export default (a, b) => a + b", {"a": "u32", "b": "u32"}, "result<u32>"
)
SUM = APP.workflow(
    "t:calls/flow.sum",
    """
    import { add } from "t:calls/math";
    export default function sum(count) {
      let total = 0;
      for (let n = 1; n <= count; n++) total = add(total, n);
      return total;
    }
    """,
    {"count": "u32"},
    "result<u32>",
)


def test_a_workflow_calls_activities_in_turn(engine):
    assert engine.run(SUM, 10) == {"ok": 55}


def test_a_direct_call_records_three_steps_and_one_response(engine):
    run = engine.submit(SUM, 1)
    engine.result(run)
    child = f"{run}.o:1-add_1"
    assert [step["type"] for step in engine.steps(run)] == [
        "join_set_create",
        "join_set_request",
        "join_next",
    ]
    assert [response["child_execution_id"] for response in engine.responses(run)] == [child]
    assert engine.event_names(child) == ["created", "locked", "finished"]


def test_an_activity_runs_by_itself(engine):
    assert engine.run(ADD, 2, 3) == {"ok": 5}
