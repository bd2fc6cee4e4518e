"""The cluster's description, metrics and structured logs."""

import shutil
import signal
from contextlib import closing

import pytest

from tekhen.formats.rows import Execution
from tekhen.processor.observer import FUNCTIONS_COUNTED, Observer
from tekhen.processor.replica import Batch
from tekhen.store.partition import Committed
from tests.cli.debugger.shop import (
    APP,
    ENDLESS,
    FLAKY,
    MISTYPED,
    PLACE,
    RESERVE,
    Operator,
    log_of,
    metric,
    start_with_json_logs,
)
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server
from tests.harness.waiting import eventually


def test_an_embedded_server_is_a_cluster_of_one(embedded):
    url, described = embedded.server.url, embedded.engine.get("/v1/cluster")
    roles = ["gateway", "processor", "worker"]
    assert (described["log"], described["app"]) == ("embedded", "tekhen")
    assert described["nodes"] == [
        {"url": url, "roles": roles, "partitions": [0], "standby_partitions": [], "is_this_node": True}
    ]
    (partition,) = described["partitions"]
    assert (partition["owner"], partition["in_charge"]) == (url, True)
    assert partition["folded"] + partition["lag"] == partition["end"] > 0


@pytest.mark.slow
def test_metrics_and_logs_tell_of_each_thing_once(tmp_path, manifest):
    def warnings():
        return [(line["execution_id"], line["message"]) for line in log_of(server) if line["level"] == "warn"]

    with (
        Server(tmp_path) as server,
        closing(Operator(start_with_json_logs(server, "-d", manifest))) as operator,
    ):
        engine = operator.engine
        workflow, stub = operator.waiting_order("counted")
        engine.run(FLAKY)
        engine.result(failed := engine.submit(MISTYPED))
        assert engine.request("GET", "/metrics", headers={"Authorization": None}).status == 401
        assert metric(server, "executions_created_total") == 5
        assert metric(server, "executions_finished_total", function=RESERVE, outcome="ok") == 1
        assert metric(server, "execution_seconds_count") == 3
        assert metric(server, "attempts_failed_total", function=FLAKY) == 3
        assert metric(server, "activity_wait_seconds_count") == 5
        assert metric(server, "events_total", type="submitted", verdict="accepted") == 3
        assert metric(server, "lanes", state="parked") == 1
        assert metric(server, "http_request_seconds_count", route="/v1/executions", status="201") == 3
        ((about, message),) = warnings()
        assert (about, message.partition(":")[0]) == (failed, f"{failed} (shop")
        assert workflow not in server.output

        # The whole log is folded again, and then the workflow meets code that it does not replay on.
        server.stop()
        shutil.rmtree(server.data_dir / "state")
        changed = APP.write(tmp_path / "changed")
        (changed.parent / "order.place.js").write_text("export default () => 'other'")
        start_with_json_logs(server, "-d", changed)
        assert metric(server, "executions_created_total") == metric(server, "events_total") == 0
        assert metric(server, "executions", kind="workflow", state="blocked") == 1
        assert warnings() == []
        engine.answer(stub, ok="yes")
        ((about, message),) = eventually(warnings)
        assert (about, "stays on its old code" in message) == (workflow, True)
        assert engine.result(workflow) == {"ok": "yes"}
        assert metric(server, "upgrades_failed_total") == 1
        assert metric(server, "replays_total") == 2  # on the new code, and then on the old
        assert metric(server, "executions_finished_total", function=PLACE) == 1


def test_labels_are_bounded(embedded):
    for number in range(3):
        embedded.engine.request("GET", f"/no-such-path-{number}")
    assert metric(embedded.server, "http_request_seconds_count", route="other", status="404") == 3

    rows = [Execution("E", f"a:b/c.f{number}", "stub", "", "", 1, 0, 0, 0, 2) for number in range(1000)]
    observer = Observer()
    observer.folded(None, Batch([], Committed(executions=rows, earlier=[None] * len(rows))))
    assert len(observer.functions) == FUNCTIONS_COUNTED + 1
    assert observer.functions["other"].created == 1000 - FUNCTIONS_COUNTED


def test_a_cluster_is_described_as_its_nodes_come_and_go(tmp_path, manifest, broker):
    with Cluster(tmp_path, broker.address, partitions=2) as cluster:
        gateway, worker, processor = (cluster.node(role) for role in ("gateway", "worker", "processor"))
        for node in (gateway.launch("-d", manifest), worker.launch()):
            node.wait_until_ready()
        start_with_json_logs(processor)
        engine = Engine(gateway.url)
        endless = engine.wait_for(engine.submit(ENDLESS), "locked")
        described = engine.get("/v1/cluster")
        assert described["nodes"] == [
            {
                "url": node.url,
                "roles": [role],
                "partitions": owned,
                "standby_partitions": [],
                "is_this_node": node is gateway,
            }
            for node, role, owned in [
                (gateway, "gateway", []),
                (worker, "worker", []),
                (processor, "processor", [0, 1]),
            ]
        ]
        assert [(each["owner"], each["in_charge"]) for each in described["partitions"]] == [
            (processor.url, True)
        ] * 2
        assert metric(worker, "attempts_running") == 1
        assert metric(processor, "partition_in_charge") == 2
        assert metric(gateway, "http_request_seconds_count", route="/v1/cluster") == 1
        assert sorted(line["partition"] for line in log_of(processor) if "Gained" in line["message"]) == [
            0,
            1,
        ]

        worker.process.send_signal(signal.SIGKILL)
        worker.process.wait()
        (lapse,) = eventually(lambda: [line for line in log_of(processor) if "lapsed" in line["message"]])
        assert (lapse["execution_id"], metric(processor, "leases_lapsed_total")) == (endless, 1)

        with cluster.node("processor").launch() as second:
            second.wait_until_ready()
            eventually(lambda: [line for line in log_of(processor) if "Lost partition" in line["message"]])
        processor.stop()
        orphans = engine.get("/v1/cluster")["partitions"]
        assert [(each["owner"], each["folded"], each["lag"], each["in_charge"]) for each in orphans] == [
            (None, None, None, False)
        ] * 2
        assert all(each["end"] > 0 for each in orphans)
