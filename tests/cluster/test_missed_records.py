"""Records of a public or source topic that expire unread, or that replace those which have been read."""

import json
import signal

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

from tests.cli.debugger.shop import metric
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually

APP = App()
TAKE = APP.activity("shop:orders/order.take", "export default (text) => text", {"text": "string"})
READ = ("orders", "submissions")


@pytest.fixture
def cluster(tmp_path, broker):
    env = {"OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": "30"}  # A frozen node keeps its partitions.
    with Cluster(tmp_path, broker.address, partitions=1, env=env) as made:
        create(made, "orders")
        yield made


def create(cluster, name):
    def created():
        new = NewTopic(cluster.topic(name), 1, 1)
        return not topics.administer(cluster, lambda admin: admin.create_topics([new])).topic_errors[0][1]

    eventually(created)


def arguments(cluster, start):
    settings = cluster.folder / "server.toml"
    settings.write_text(
        f'[[kafka.source]]\ntopic = "{cluster.topic("orders")}"\nffqn = "{TAKE}"\nstart = "{start}"\n'
    )
    return "-s", settings, "-d", APP.write(cluster.folder / "app")


def write(cluster, name, *labels):
    """Returns the results that they should give."""
    texts = [f"{name} {label}" for label in labels]
    as_submissions = [json.dumps({"ffqn": TAKE, "params": [text]}) for text in texts]
    topics.write(cluster, name, *(each.encode() for each in (texts if name == "orders" else as_submissions)))
    return texts


def write_both(cluster, *labels):
    return [text for name in READ for text in write(cluster, name, *labels)]


def expire(cluster, name, end):
    doomed = {TopicPartition(cluster.topic(name), 0): RecordsToDelete(end)}
    topics.administer(cluster, lambda admin: admin.delete_records(doomed))


def wait_for_results(cluster, texts):
    def results():
        return {each["execution_id"]: each["result"]["ok"] for each in topics.values(cluster, "results")}

    eventually(lambda: len(results()) >= len(texts), f"{len(texts)} results")
    assert sorted(results().values()) == sorted(texts)


def wait_for_commits(cluster):
    listed = topics.administer(cluster, lambda admin: admin.list_consumer_groups())
    (source,) = (name for name, *_ in listed if name.startswith(f"{cluster.app_name}.sources."))
    for name, group in zip(READ, (source, f"{cluster.app_name}.processors"), strict=True):
        eventually(lambda name=name, group=group: not topics.unread(cluster, name, group), "a commit")


def test_records_that_expire_unread_are_reported_and_no_others(cluster):
    def expired():
        names = (*READ, "fulfilments")
        return [metric(node, "records_expired_total", topic=cluster.topic(name)) for name in names]

    write(cluster, "orders", "before the source")
    expire(cluster, "orders", 1)
    given = arguments(cluster, "earliest")
    node = cluster.node().start(*given)
    ran = write_both(cluster, "read")
    wait_for_results(cluster, ran)
    wait_for_commits(cluster)
    assert expired() == [0, 0, 0]
    node.stop()

    write_both(cluster, "lost", "lost too")
    ran += write(cluster, "orders", "kept")
    topics.write(cluster, "fulfilments", b"never read")
    for name, end in (("orders", 4), ("submissions", 3), ("fulfilments", 1)):
        expire(cluster, name, end)
    node.start(*given)
    eventually(lambda: expired() == [2, 2, 1], "the metric")
    for name, offsets in (("orders", "2 to 3"), ("submissions", "1 to 2"), ("fulfilments", "0 to 0")):
        assert node.output.count(f"{offsets} of partition 0 of {cluster.topic(name)} were deleted") == 1
    wait_for_results(cluster, ran)


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_a_topic_that_is_recreated_and_refilled_under_its_reader_is_read_whole(cluster, start):
    old = write(cluster, "orders", "old")
    node = cluster.node().start(*arguments(cluster, start))
    ran = (old if start == "earliest" else []) + write_both(cluster, "a", "b")
    wait_for_results(cluster, ran)
    wait_for_commits(cluster)
    node.process.send_signal(signal.SIGSTOP)
    try:
        topics.administer(cluster, lambda admin: admin.delete_topics(list(map(cluster.topic, READ))))
        for name in READ:
            create(cluster, name)
        ran += write_both(cluster, *range(6))
    finally:
        node.process.send_signal(signal.SIGCONT)
    wait_for_results(cluster, ran)
