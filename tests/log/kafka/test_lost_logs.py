"""A node must stop rather than build on a log that is not the one it knows."""

import shutil
from contextlib import closing
from functools import partial

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

from tekhen.config.settings import ROLES
from tekhen.log.kafka import topology
from tekhen.log.streams import Record
from tekhen.store.cache import FoldCache
from tests.formats import tour
from tests.formats.test_tour import TOUR
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server
from tests.harness.waiting import PATIENCE_S, eventually

APP = App()
GREET = APP.activity("t:lost/work.greet", "export default () => 'hello'")


@pytest.fixture
def used(tmp_path, broker):
    """A cluster of one partition whose one node is running and has run something."""
    with Cluster(tmp_path, broker.address, partitions=1) as cluster:
        assert Engine(cluster.node().start("-d", APP.write(tmp_path / "app")).url).run(GREET) == {
            "ok": "hello"
        }
        yield cluster


def recreate(cluster, *short_names):
    settings = {
        "message.timestamp.type": "LogAppendTime",
        "retention.ms": "-1",
        "flush.messages": "1",
        "max.message.bytes": str(16 << 20),
    }
    names = list(map(cluster.topic, short_names))
    topics.administer(cluster, lambda admin: admin.delete_topics(names))

    def created(name):
        answer = topics.administer(
            cluster, lambda admin: admin.create_topics([NewTopic(name, 1, 1, None, settings)])
        )
        return not answer.topic_errors[0][1]

    for name in names:
        eventually(partial(created, name))


def refusals(cluster, tmp_path):
    """What fresh nodes say, one of each role and with a new deployment. None may write anything."""

    def contents():
        return [len(topics.read(cluster, name)) for name in ("inbox", "control", "results", "history")]

    other = App()
    other.activity("t:lost/work.other", "export default () => 'other'")
    manifest, before = other.write(tmp_path / "other-app"), contents()
    nodes = [cluster.node(role).launch("-d", manifest) for role in ROLES]
    assert [node.process.wait(PATIENCE_S) for node in nodes] == [1] * len(nodes)
    assert contents() == before
    (said,) = {node.output.splitlines()[-1].replace(f"{cluster.app_name}.", "") for node in nodes}
    assert "Restore it" in said
    assert "start afresh under another OBELISK_APP_NAME" in said
    return said


def recorded_beginnings(cluster):
    records = [record for record in topics.values(cluster, "control") if record["type"] == "inbox"]
    return {int(number): ms for record in records for number, ms in record["first_record_ms"].items()}


def first_record_times(cluster):
    return {
        record.partition: record.timestamp for record in topics.read(cluster, "inbox") if not record.offset
    }


def test_a_truncated_inbox_stops_a_running_node_and_keeps_a_fresh_one_from_starting(used):
    (node,) = used.nodes
    place = TopicPartition(used.topic("inbox"), 0)
    topics.administer(used, lambda admin: admin.delete_records({place: RecordsToDelete(2)}))
    assert "truncated or recreated" in used.node().refused_start()
    assert node.process.wait(PATIENCE_S) == 1
    assert f"records are missing from partition 0 of {place.topic}" in node.output
    assert "Traceback" not in node.output


def test_a_recreated_inbox_stops_the_node_even_if_it_has_grown_past_the_stored_offset(used, tmp_path):
    (node,) = used.nodes
    copies = [record.value for record in topics.read(used, "inbox")]
    recreate(used, "inbox")
    assert node.process.wait(PATIENCE_S) == 1
    assert "truncated or recreated" in node.output
    assert "Traceback" not in node.output
    recreate(used, "inbox")  # The node may have written to it.
    assert "partition 0 had records and is empty" in used.node().refused_start()
    topics.write(used, "inbox", *copies * 2)  # as a node might, before it notices
    topics.write(used, "submissions", {"ffqn": GREET, "params": [], "idempotency_key": "k"})
    assert "inbox was truncated or recreated: its partition 0 begins with another" in refusals(used, tmp_path)
    assert topics.unread(used, "submissions", f"{used.app_name}.processors") == 1
    assert "begins with another record" in node.refused_start()


def test_nodes_that_read_no_inbox_stop_too(used):
    others = [used.node(role).launch() for role in ("gateway", "worker")]
    for node in others:
        node.wait_until_ready()
    used.nodes[0].stop()
    recreate(used, "inbox")
    for node in others:
        assert node.process.wait(PATIENCE_S) == 1
        assert "truncated or recreated" in node.output


def test_a_recreated_control_topic_is_refused_even_with_a_deployment_in_it(used, tmp_path):
    (node,) = used.nodes
    records = [record for record in topics.values(used, "control") if record["type"] != "inbox"]
    recreate(used, "control")
    assert node.process.wait(PATIENCE_S) == 1
    assert "control was truncated or recreated: it lacks the activation of Dep_" in refusals(used, tmp_path)
    redeployed = [each | {"deployment_id": "Dep_2"} if "deployment_id" in each else each for each in records]
    topics.write(used, "control", *redeployed)
    assert "it lacks the activation" in used.node().refused_start()


def test_both_topics_recreated_under_a_running_node_are_refused_whatever_it_still_wrote(used, tmp_path):
    (node,) = used.nodes
    eventually(lambda: topics.read(used, "history"))
    records = [each for each in topics.values(used, "inbox") if each["event"]["type"] != "owner_changed"]
    activated, submitted, *_, last = records
    recreate(used, "inbox", "control")
    assert node.process.wait(PATIENCE_S) == 1
    recreate(used, "inbox")  # The node may have written to it.
    assert "inbox was truncated or recreated: it has nothing of the" in used.node().refused_start()
    topics.write(used, "inbox", submitted)
    assert "control was truncated or recreated: it has nothing of the" in refusals(used, tmp_path)
    topics.write(used, "inbox", activated)
    assert "it lacks the activation" in used.node().refused_start()
    recreate(used, "inbox")
    topics.write(used, "inbox", last)
    assert "begins in the middle of an execution" in used.node().refused_start()


def test_both_topics_deleted_are_not_created_again_until_all_are_gone(used):
    eventually(lambda: topics.read(used, "history"))
    used.nodes[0].stop()

    def delete(names):
        doomed = set(map(used.topic, names))
        topics.administer(used, lambda admin: admin.delete_topics(list(doomed)))
        eventually(lambda: doomed.isdisjoint(topics.administer(used, lambda admin: admin.list_topics())))

    delete(["inbox", "control"])
    assert f"{used.topic('history')} has records, so history has been lost" in used.node().refused_start()
    assert used.topic("inbox") not in topics.administer(used, lambda admin: admin.list_topics())
    delete(topology.topics().keys() - {"inbox", "control"})
    used.node().start()


def test_every_partition_is_recorded_before_its_owner_is_ready(tmp_path, broker):
    with Cluster(tmp_path, broker.address) as cluster:
        cluster.node().start("-d", APP.write(tmp_path / "app")).kill()
        assert recorded_beginnings(cluster) == first_record_times(cluster)
        assert len(recorded_beginnings(cluster)) == 3
        before = topics.values(cluster, "control")
        cluster.node("worker").start()
        assert topics.values(cluster, "control") == before


def test_an_app_of_format_1_opens_and_is_protected_from_then_on(tmp_path, broker):
    stored = tour.read_records(TOUR)
    with Cluster(tmp_path, broker.address, partitions=1) as cluster:
        cluster.node("worker").start().stop()
        for name in ("control", "inbox"):
            topics.write(cluster, name, *(record["payload"].encode() for record in stored[name]))
        assert recorded_beginnings(cluster) == {}
        cluster.node("gateway").start().kill()
        assert recorded_beginnings(cluster) == first_record_times(cluster) != {}
        # A node of format 1 stops at this record, before it has appended anything.
        assert topics.values(cluster, "control")[len(stored["control"])]["format"] > 1
        recreate(cluster, "inbox")
        topics.write(cluster, "inbox", stored["inbox"][0]["payload"].encode())
        assert "begins with another record" in cluster.node().refused_start()


def test_state_in_an_earlier_layout_still_vouches_for_the_inbox(tmp_path, broker):
    stored = tour.read_records(TOUR)
    with Cluster(tmp_path, broker.address, partitions=1) as cluster:
        cluster.node("worker").start().stop()
        for name in ("control", "inbox"):
            topics.write(cluster, name, *(record["payload"].encode() for record in stored[name]))
        node, (*_, last) = cluster.node(), topics.read(cluster, "inbox")
        folder = node.data_dir / "state" / "partition-0"
        folder.mkdir(parents=True)
        with closing(FoldCache(folder, None)) as cache:
            cache.commit([(b"Layout", b"4")], Record(last.offset, last.timestamp, last.value))
        recreate(cluster, "inbox")
        topics.write(cluster, "inbox", stored["inbox"][0]["payload"].encode())
        for _ in range(2):
            assert f"it ends before offset {last.offset + 1}" in node.refused_start()
        assert recorded_beginnings(cluster) == {}  # or the true inbox could not be put back


def test_a_data_folder_from_elsewhere_is_refused(used, tmp_path):
    used.nodes[0].stop()
    with Cluster(tmp_path / "other", used.brokers, partitions=1) as other:
        misplaced = other.node()
        shutil.copytree(used.nodes[0].data_dir, misplaced.data_dir)
        assert "this data folder belongs to another one" in misplaced.refused_start()

        with Server(tmp_path / "embedded") as embedded:
            embedded.start("--empty")
        converted = other.node()
        shutil.copytree(embedded.data_dir, converted.data_dir)
        assert "holds the history of an embedded engine" in converted.refused_start()


def test_a_deleted_inbox_stops_a_running_node(used):
    (node,) = used.nodes
    topics.administer(used, lambda admin: admin.delete_topics([used.topic("inbox")]))
    assert node.process.wait(PATIENCE_S) == 1
    assert f"{used.topic('inbox')}: the topic was deleted" in node.output
    assert "Traceback" not in node.output
