"""Existing topics as sources, configured as the manual shows."""

import re
from pathlib import Path

import pytest
from aiokafka.admin import NewTopic

from tekhen.core import ids
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.waiting import eventually

APP = App()
TAKE = APP.activity("shop:orders/order.take", "export default (text) => text", {"text": "string"})
AUDIT = APP.activity("shop:orders/order.audit", "export default (text) => text", {"text": "string"})
APP.activity("shop:orders/order.count", "export default () => 'none'")
(SAMPLE,) = re.findall(
    r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/records.md").read_text(), re.DOTALL
)


@pytest.fixture
def cluster(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=2) as made:
        topics.administer(made, lambda admin: admin.create_topics([NewTopic(made.topic("orders"), 5, 1)]))
        made.sample = SAMPLE.replace('"orders"', f'"{made.topic("orders")}"')
        yield made


def arguments(cluster, settings):
    (cluster.folder / "server.toml").write_text(settings)
    return "-s", cluster.folder / "server.toml", "-d", APP.write(cluster.folder / "app")


def outcomes(cluster, ffqn):
    results = {each["execution_id"]: each for each in topics.values(cluster, "results")}
    return sorted(each["result"]["ok"] for each in results.values() if each["ffqn"] == ffqn)


def test_sources_start_where_they_are_told_and_skip_nothing_after(cluster):
    old, new, late = (b'{"order": {"id": %b}}' % key for key in (b'"old"', b"7", b'"late"'))
    topics.write(cluster, "orders", old)
    audit = f'[[kafka.source]]\ntopic = "{cluster.topic("orders")}"\nffqn = "{AUDIT}"\nstart = "earliest"\n'
    given = arguments(cluster, cluster.sample + audit)
    node = cluster.node().start(*given)
    node.kill()  # before it has committed anything
    topics.write(cluster, "orders", late)
    node.start(*given)
    topics.write(cluster, "orders", new, new, b"no key")
    topics.write(cluster, "orders", b"\xff")

    every = sorted(text.decode() for text in (old, late, new, new, b"no key"))
    eventually(lambda: outcomes(cluster, AUDIT) == every)
    eventually(lambda: outcomes(cluster, TAKE) == sorted([late.decode(), new.decode()]))
    assert Engine(node.url).result(ids.idempotent_id(TAKE, "7")) == {"ok": new.decode()}
    eventually(lambda: len(topics.values(cluster, "dead-letters")) >= 3)
    reasons = {letter["reason"].partition(":")[0] for letter in topics.values(cluster, "dead-letters")}
    assert reasons == {"the record is not valid JSON", "the record is not UTF-8 text"}


def test_a_missing_topic_or_an_unfit_function_is_named(cluster):
    node = cluster.node()
    unfit = cluster.sample.replace("order.take", "order.count")
    assert "with one parameter, a string" in node.refused_start(*arguments(cluster, unfit))
    missing = cluster.sample.replace('.orders"', '.missing"')
    assert ".missing does not exist" in node.refused_start(*arguments(cluster, missing))
