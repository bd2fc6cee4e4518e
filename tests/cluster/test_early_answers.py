"""Answers on the topic that come before their stubs."""

from ulid import ULID

from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.waiting import eventually

APP = App()
APP.stub("t:e/desk.ask")
ASKING = APP.workflow("t:e/flow.asking", 'import { ask } from "t:e/desk"; export default () => ask();')
SILENT = APP.workflow("t:e/flow.silent", 'export default () => "done";')


def test_answers_written_while_no_node_runs_reach_their_stubs(tmp_path, broker):
    *runs, silent = (f"E_{ULID()}" for _ in range(21))
    with Cluster(tmp_path, broker.address) as cluster:
        node = cluster.node().start("-d", APP.write(tmp_path / "app"))
        node.stop()
        topics.write(
            cluster, "submissions", *({"execution_id": run, "ffqn": ASKING, "params": []} for run in runs)
        )
        answers = [{"execution_id": f"{run}.o:1-ask_1", "result": {"ok": run}} for run in (*runs, silent)]
        topics.write(cluster, "fulfilments", *answers)

        engine = Engine(node.start().url)
        eventually(lambda: len(engine.get("/v1/executions", length=100)) == len(runs), "the submissions")
        assert [engine.result(run) for run in runs] == [{"ok": run} for run in runs]
        assert topics.values(cluster, "dead-letters") == []

        topics.write(cluster, "submissions", {"execution_id": silent, "ffqn": SILENT, "params": []})
        (letter,) = eventually(lambda: topics.values(cluster, "dead-letters"), "the answer in vain")
        assert letter["execution_id"] == f"{silent}.o:1-ask_1"
        assert "can no longer create it" in letter["reason"]
