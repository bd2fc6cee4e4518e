"""Real servers that take snapshots, trim their inboxes and lose their disks."""

import shutil
import signal
from contextlib import closing

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.cli.debugger.shop import APP, COUNT, PLACE, Operator, metric
from tests.cli.harness import Account
from tests.harness import topics
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server
from tests.harness.snapshots import flip_a_bit, piece_files
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

EAGER = {
    "OBELISK__MAINTENANCE__SNAPSHOTS__MIN_LOG_SIZE_BYTES": "1",
    "OBELISK__MAINTENANCE__SNAPSHOTS__SPARE_LOG__SECONDS": "0",
}


def work_until_trimmed(server):
    """Past all that the inbox has now. The padding makes it outgrow the state."""
    engine = Engine(server.url)

    def inbox():
        return engine.get("/v1/streams/inbox")["partitions"][0]

    end = inbox()["end"]

    def is_trimmed():
        engine.run(COUNT, 1)
        engine.request("POST", "/v1/executions", {"ffqn": COUNT, "params": ["padding" * 20_000]})
        return inbox()["first"] > end

    eventually(is_trimmed, "a trim")


def check_debugger(operator, workflow, stub):
    """`workflow` was waiting for `stub` before the trim."""
    (report,) = operator.lines("stream", "verify")
    assert report["differences"] == []
    assert report["snapshot_offset"] > 0
    said = operator.run("stream", "explain", workflow).stdout
    assert "have been trimmed" in said
    assert "is submitted" not in said
    assert f"{PLACE} " in said
    assert "has been trimmed" in operator.run("stream", "explain", workflow, "--at", "1", code=1).stderr
    operator.engine.answer(stub, ok="yes")
    assert operator.engine.result(workflow) == {"ok": "yes"}
    assert 'is answered with ok "yes"' in operator.run("stream", "explain", workflow).stdout
    assert operator.lines("stream", "tail", "--from", "0")[0]["offset"] > 0
    eventually(lambda: operator.lines("stream", "tail", "results", "-e", workflow))


def test_an_embedded_server_goes_on_from_its_snapshots(tmp_path):
    with Server(tmp_path / "server", env=EAGER) as server:
        server.start("-d", APP.write(tmp_path / "app"))
        with closing(Operator(server)) as operator:
            workflow, stub = operator.waiting_order("first")
            history = operator.engine.events(workflow)
            work_until_trimmed(server)
            work_until_trimmed(server)
            assert metric(server, "snapshots_total") >= 3
            assert metric(server, "snapshot_bytes") > 0
            server.stop()

            log = server.data_dir / "log"
            operator.run("server", "backup", tmp_path / "backup", "--data-dir", server.data_dir)
            positions = piece_files(log).positions()
            assert positions[0] > 0
            assert piece_files(tmp_path / "backup" / "log").positions() == positions
            flip_a_bit(log, max(at for at in positions if piece_files(log).read(at).startswith(b"M")))
            shutil.rmtree(server.data_dir / "state")
            server.env = {name: value for name, value in server.env.items() if name not in EAGER}
            server.start()
            assert "is damaged" in server.output
            assert "Loaded partition 0 from its snapshot" in server.output
            assert metric(server, "snapshots_damaged_total") >= 1
            eventually(lambda: metric(server, "snapshots_total"), "one in place of the damaged snapshot")
            assert operator.engine.events(workflow) == history
            check_debugger(operator, workflow, stub)
        server.stop()

        shutil.rmtree(server.data_dir / "state")
        shutil.rmtree(log / "snapshots")
        assert "no snapshot stands in for them" in server.refused_start()


def test_nodes_on_kafka_start_from_snapshots_and_notice_their_loss(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1, env=EAGER) as cluster:
        first = cluster.node().start("-d", APP.write(tmp_path / "app"))
        with closing(Operator(first)) as operator:
            workflow, stub = operator.waiting_order("first")
        work_until_trimmed(first)

        # A standby that a trim overtakes.
        second = cluster.node("gateway,processor").start()
        eventually(lambda: "Loaded partition 0 from its snapshot" in second.output)
        second.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(2):  # One fetch may have been under way.
                work_until_trimmed(first)
        finally:
            second.process.send_signal(signal.SIGCONT)
        eventually(lambda: second.output.count("Loaded partition 0 from its snapshot") > 1)
        first.stop()
        second.stop()
        assert topics.read(cluster, "snapshots")[0].offset > 0

        for name in EAGER:
            del cluster.env[name]
        with closing(Operator(cluster.node().start())) as operator:
            check_debugger(operator, workflow, stub)
        operator.server.stop()
        assert [node for node in cluster.nodes if "damaged" in node.output] == []

        place = TopicPartition(cluster.topic("snapshots"), 0)
        topics.administer(cluster, lambda admin: admin.delete_records({place: RecordsToDelete(-1)}))
        assert (
            f"no snapshot in partition 0 of the topic {place.topic}" in cluster.node("worker").refused_start()
        )


def test_a_cluster_without_the_topic_carries_on_and_uses_it_once_it_is_there(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1, env=EAGER) as cluster:
        node = cluster.node(env={"OBELISK__KAFKA__CREATE_TOPICS": "false"})
        with closing(Account(tmp_path)) as account:
            account.run("topics", "apply", env=cluster.env)
            topic = cluster.topic("snapshots")
            topics.administer(cluster, lambda admin: admin.delete_topics([topic]))
            eventually(lambda: topic not in topics.administer(cluster, lambda admin: admin.list_topics()))
            node.start("-d", APP.write(tmp_path / "app"))
            assert (
                f"not trimmed, since {topic} does not exist. Create it with `tekhen topics apply`"
                in node.output
            )
            eventually(lambda: metric(node, "snapshot_failures_total"))
            assert Engine(node.url).run(COUNT, 1) == {"ok": "counted"}
            account.run("topics", "apply", env=cluster.env)
        eventually(lambda: metric(node, "snapshots_total"))
