"""After `delete` and `compact`, nothing of a run is in any file or private topic."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.harness import topics, traces
from tests.harness.broker_kafka import ApacheKafka
from tests.harness.clocks import shifted_clock
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server
from tests.harness.waiting import eventually
from tests.system.erasure.marked import APP, IN_NO_HISTORY, compact, delete, is_whole, places, run_marked

# A broker looks for segments to remove every 5 minutes by default, and unlinks them a minute later.
QUICK_SWEEP = {
    "log.retention.check.interval.ms": 200,
    "log.initial.task.delay.ms": 200,
    "log.segment.delete.delay.ms": 0,
}


@pytest.mark.slow
def test_on_the_embedded_log(tmp_path):
    with Server(tmp_path, "-d", APP.write(tmp_path / "app")) as server:
        engine = Engine(server.start().url)
        kept, stored = run_marked(engine), run_marked(engine)
        compact(engine)  # Those two are now in tables and snapshots, and the next is in the journals.
        recent = run_marked(engine)

        def found(markers, folder):
            return traces.in_files(server.data_dir / folder, markers)

        eventually(lambda: places(found(recent[1], "state")) >= {"parameter", "log"}, "rows to be stored")
        for run, markers in (stored, recent):
            delete(engine, run)
            assert places(found(markers, "log")) == markers.keys()
            assert places(found(markers, "state")) >= markers.keys() - {"large value"}
        assert any(name.startswith("snapshots/") for name in found(stored[1], "log"))

        assert compact(engine) == {"partitions": 1, "warning": None}

        assert (found(stored[1], ""), found(recent[1], "")) == ({}, {})
        assert places(found(kept[1], "")) == kept[1].keys()
        server.kill()
        shutil.rmtree(server.data_dir / "state")
        engine = Engine(server.start().url)
        assert is_whole(engine, *kept)
        assert engine.request("GET", f"/v1/executions/{recent[0]}/status").status == 410


@pytest.mark.slow
def test_an_erasure_starts_by_itself_half_a_day_after_a_delete(tmp_path):
    with Server(tmp_path, "-d", APP.write(tmp_path / "app"), env=shifted_clock(tmp_path, -43_200)) as server:
        engine = Engine(server.start().url)
        kept, (run, markers) = run_marked(engine), run_marked(engine)
        delete(engine, run)
        eventually(lambda: engine.get("/v1/admin/storage")["execution_count"] == 2, "its rows to be removed")
        server.stop()
        assert places(traces.in_files(server.data_dir, markers)) == markers.keys()

        del server.env["PYTHONPATH"]
        engine = Engine(server.start().url)
        eventually(lambda: "Erased all that had been deleted" in server.output, "the erasure")
        assert traces.in_files(server.data_dir, markers) == {}
        assert is_whole(engine, *kept)


@pytest.mark.slow
def test_on_kafka(tmp_path, broker_programs):
    with (
        ApacheKafka(tmp_path / "broker", properties=QUICK_SWEEP).start() as broker,
        Cluster(tmp_path, broker.address, partitions=2) as cluster,
    ):
        # With a worker of its own, offers go through their topic.
        first, second, worker = (cluster.node(each) for each in ("gateway,processor",) * 2 + ("worker",))
        for node in cluster.nodes:
            node.launch("-d", APP.write(tmp_path / "app"))
        engine = Engine(first.wait_until_ready().url)
        second.wait_until_ready(), worker.wait_until_ready()
        kept, stored = run_marked(engine), run_marked(engine)
        settings = _topic_settings(cluster)
        compact(engine)
        recent = run_marked(engine)

        def on_nodes(markers):
            return [traces.in_files(node.data_dir, markers) for node in cluster.nodes]

        def has_rows(markers):
            return [places(found) >= markers.keys() - {"large value"} for found in on_nodes(markers)]

        eventually(lambda: has_rows(recent[1]) == [True, True, False], "an owner and a standby with rows")
        for run, markers in (stored, recent):
            delete(engine, run)
            assert has_rows(markers) == [True, True, False]
        for search in (traces.in_topics, lambda *given: traces.in_segments(broker, *given)):
            assert search(cluster, stored[1])["snapshots"] == stored[1].keys()
            assert search(cluster, recent[1]) == {"inbox": recent[1].keys(), "activities": {"join set"}}

        assert compact(engine) == {"partitions": 2, "warning": None}

        gone = {f"{place} {run}": marker for run, each in (stored, recent) for place, marker in each.items()}
        assert on_nodes(gone) == [{}, {}, {}]
        assert traces.in_topics(cluster, gone) == {}
        eventually(lambda: not traces.in_segments(broker, cluster, gone), "the broker's sweep")
        assert _topic_settings(cluster) == settings
        assert is_whole(engine, *kept)
        public = traces.in_topics(cluster, recent[1], ["results", "history"])
        assert places(public) == recent[1].keys() - IN_NO_HISTORY

        # A node that is stopped meanwhile erases when it is back.
        second.stop()
        delete(engine, kept[0])
        compact(engine)
        assert [bool(found) for found in on_nodes(kept[1])] == [False, True, False]
        second.start()
        eventually(lambda: not any(on_nodes(kept[1])), "the restarted node to erase")


@pytest.mark.slow
def test_an_erasure_that_is_killed_is_repeated_and_a_former_processor_keeps_no_rows(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1) as cluster, ThreadPoolExecutor() as threads:
        node = cluster.node(env={"OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": "2"})
        engine = Engine(node.start("-d", APP.write(tmp_path / "app")).url)
        kept, (run, markers) = run_marked(engine), run_marked(engine)
        settings = _topic_settings(cluster)
        delete(engine, run)

        def kill_while_lowered():
            compacting = threads.submit(engine.request, "POST", "/v1/admin/compact")
            eventually(lambda: compacting.done() or _topic_settings(cluster) != settings)
            node.kill()
            is_lowered = _topic_settings(cluster) != settings
            node.start()
            return is_lowered

        eventually(kill_while_lowered, "a kill at the right moment")

        eventually(lambda: "Erased all that had been deleted" in node.output, "the erasure to be repeated")
        assert _topic_settings(cluster) == settings
        assert (traces.in_topics(cluster, markers), traces.in_files(node.data_dir, markers)) == ({}, {})
        assert traces.in_files(node.data_dir, kept[1])
        node.stop()
        node.start("--roles", "gateway")
        assert not traces.in_files(node.data_dir, kept[1])


def _topic_settings(cluster):
    resources = [
        ConfigResource(ConfigResourceType.TOPIC, cluster.topic(each)) for each in traces.PRIVATE_TOPICS
    ]
    answers = topics.administer(cluster, lambda admin: admin.describe_configs(resources))
    return {
        topic: {key: value for key, value, *_ in entries}
        for answer in answers
        for *_, topic, entries in answer.resources
    }
