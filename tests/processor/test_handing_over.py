"""A submission or a result that goes straight to the workflow, and is appended along with its decision."""

import asyncio

import pytest
from ulid import ULID

from tekhen.formats import events
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.processor.replica import Replica
from tekhen.processor.workflows import session
from tekhen.testing.engine import Engine
from tests.harness.app import App
from tests.harness.waiting import eventually

APP = App()
APP.activity("t:o/work.next", "export default (n) => (console.log(n), n + 1)", {"n": "u32"}, "result<u32>")
IMPORT = 'import { next } from "t:o/work";'
CHAIN = APP.workflow(
    "t:o/flow.chain", f"{IMPORT} export default () => next(next(next(0)));", returns="result<u32>"
)
ENDLESS = APP.workflow("t:o/flow.endless", f"{IMPORT} export default () => {{ next(0); for (;;); }};")
SPIN = APP.workflow("t:o/flow.spin", "export default () => { for (;;); };")
SAME = APP.workflow("t:o/flow.same", "export default (n) => n;", {"n": "u32"}, "result<u32>")
DOUBLE = APP.workflow("t:o/flow.double", "export default (n) => 2 * n;", {"n": "u32"}, "result<u32>")
SPIN_ON_1 = APP.workflow(
    "t:o/flow.spin-on-one",
    "export default (n) => { while (n === 1); return n; };",
    {"n": "u32"},
    "result<u32>",
)


@pytest.fixture
def engine(tmp_path):
    with Engine(APP.write(tmp_path / "app"), tmp_path / "data") as engine:
        yield engine


def test_on_a_shared_log_three_steps_are_folded_in_four_batches(engine, monkeypatch):
    batches, fold_next = [], Replica.fold_next

    def noted(replica):
        if batch := fold_next(replica):
            batches.append([type(envelope.event) for envelope, _ in batch.verdicts])
        return batch

    monkeypatch.setattr(session, "_HOLD_RESULT_S", 60)
    monkeypatch.setattr(session, "_HOLD_SUBMISSION_S", 60)
    monkeypatch.setattr(session, "_SHOW_AS_RUNNING_S", 60)
    monkeypatch.setattr(EmbeddedLog, "is_shared", True)
    monkeypatch.setattr(Replica, "fold_next", noted)
    assert engine.run(CHAIN) == 3
    step = [events.AttemptEnded, events.Decided, events.AttemptStarted]
    assert batches[-4:] == [[events.Submitted, *step[1:]], step, step, step[:2]]


@pytest.mark.parametrize(
    ("loser", "winner", "result"),
    [(SAME, SAME, 2), (SAME, DOUBLE, 4), (SPIN_ON_1, SPIN_ON_1, 2), (SPIN_ON_1, "t:o/work.next", 3)],
)
def test_a_run_for_a_submission_that_loses_its_id_leaves_no_trace(engine, monkeypatch, loser, winner, result):
    monkeypatch.setattr(session, "_HOLD_SUBMISSION_S", 60)
    run = f"E_{ULID()}"

    async def race():
        rivals = events.Submitted(run, loser, "[1]"), events.Submitted(run, winner, "[2]")
        return await asyncio.gather(*map(engine._node.owners.propose, rivals))

    codes = [verdict.code for verdict in engine._call(race())]
    assert codes == [events.VerdictCode.CONFLICT, events.VerdictCode.ACCEPTED]
    assert engine.result(run) == result
    eventually(lambda: not engine._owner._shared.lanes.lane_use().running, "the end of the loser's run")


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_submission_and_a_result_are_appended_although_their_workflows_never_decide(
    engine, monkeypatch, is_shared
):
    monkeypatch.setattr(EmbeddedLog, "is_shared", is_shared)
    if not is_shared:  # The result is not held at all.
        monkeypatch.setattr(session, "_HOLD_RESULT_S", 600)
        monkeypatch.setattr(session, "_SHOW_AS_RUNNING_S", 600)
    assert [engine.submit(SPIN)] == engine.executions(function=SPIN)
    engine.submit(ENDLESS)
    children = eventually(lambda: engine.executions(function="t:o/work.next", show_derived=True))
    assert engine.result(children[0]) == 1
