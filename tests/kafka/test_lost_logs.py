"""A node must stop rather than build on a log that is not the one it knows."""

import shutil

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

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


def recreate_inbox(cluster):
    name = cluster.topic("inbox")
    settings = {
        "message.timestamp.type": "LogAppendTime",
        "retention.ms": "-1",
        "flush.messages": "1",
        "max.message.bytes": str(16 << 20),
    }
    topics.administer(cluster, lambda admin: admin.delete_topics([name]))

    def created():
        answer = topics.administer(
            cluster, lambda admin: admin.create_topics([NewTopic(name, 1, 1, None, settings)])
        )
        return not answer.topic_errors[0][1]

    eventually(created)


def test_a_truncated_inbox_stops_a_running_node_and_keeps_a_fresh_one_from_starting(used):
    (node,) = used.nodes
    place = TopicPartition(used.topic("inbox"), 0)
    topics.administer(used, lambda admin: admin.delete_records({place: RecordsToDelete(2)}))
    assert "truncated or recreated" in used.node().refused_start()
    assert node.process.wait(PATIENCE_S) == 1
    assert f"records are missing from partition 0 of {place.topic}" in node.output
    assert "Traceback" not in node.output


def test_a_recreated_inbox_stops_the_node_even_if_it_has_grown_past_the_stored_offset(used):
    (node,) = used.nodes
    copies = [record.value for record in topics.read(used, "inbox")]
    eventually(lambda: topics.read(used, "history"))
    recreate_inbox(used)
    assert node.process.wait(PATIENCE_S) == 1
    assert "truncated or recreated" in node.output
    assert "Traceback" not in node.output
    assert "truncated or recreated" in used.node().refused_start()
    topics.write(used, "inbox", copies[-1])  # as a node might, before it notices
    assert "truncated or recreated" in used.node().refused_start()
    assert "it ends before offset" in node.refused_start()
    topics.write(used, "inbox", *copies * 5)
    assert "it has another record at offset" in node.refused_start()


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
