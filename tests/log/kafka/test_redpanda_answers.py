"""Where Redpanda answers otherwise than Apache Kafka, through a proxy that answers so."""

import asyncio

import pytest

from tekhen.config.settings import load_settings
from tekhen.log.kafka import admin, topology
from tekhen.protocol.errors import Unavailable
from tests.harness.cluster import Cluster
from tests.harness.redpanda_proxy import RedpandaProxy
from tests.harness.waiting import PATIENCE_S
from tests.log.kafka.test_topics import App


@pytest.fixture
async def proxy(broker):
    async with RedpandaProxy(broker.address) as proxy:
        yield proxy


@pytest.fixture
def app(proxy, app_name):
    return App(proxy.address, app_name)


DURABLE = ["inbox", "snapshots", "control"]


def warned_of(caplog):
    return [line.split()[0].split(".")[1] for line in caplog.messages if "has one replica" in line]


@pytest.mark.parametrize(
    ("members", "live", "replicas", "warnings"),
    [(1, 1, 1, []), (2, 2, 1, DURABLE), (3, 2, 3, []), (3, 1, 3, []), (4, 4, 3, [])],
)
async def test_replicas_follow_the_size_of_the_cluster(proxy, app, caplog, members, live, replicas, warnings):
    proxy.members, proxy.live = members, live
    await app.ensure(partitions=1)
    assert list(proxy.replicas.values()) == [replicas] * 9
    assert warned_of(caplog) == warnings


async def test_one_replica_on_a_larger_cluster_is_named_until_it_is_chosen(proxy, app, caplog):
    proxy.members = proxy.live = 2
    changes, faults = await app.apply(partitions=1)
    assert faults == []
    assert "Warning: inbox has one replica on a cluster of 2 brokers" in "\n".join(changes)
    await app.ensure(replication_factor=1)
    assert warned_of(caplog) == []
    await app.ensure()
    assert warned_of(caplog) == DURABLE


async def test_a_cluster_that_is_still_forming_is_known_by_its_addresses(proxy, app, caplog):
    async with RedpandaProxy(proxy.address) as second:
        await App(f"{proxy.address},{second.address}", app.name).ensure(partitions=1)
    assert warned_of(caplog) == DURABLE


async def test_an_even_count_that_was_asked_for_is_not_replaced(proxy, app):
    proxy.members = proxy.live = 3
    assert "it must be odd. Set kafka.replication_factor" in await app.refusal(replication_factor=2)
    assert await app.found() == {}


@pytest.mark.parametrize(
    ("live", "kafka", "redpanda"), [(1, [3, 2, 1], [3, 1]), (2, [3, 2], [3, 1]), (3, [3], [3]), (9, [3], [3])]
)
def test_no_count_is_tried_below_one_that_the_live_brokers_could_hold(live, kafka, redpanda):
    settings = load_settings(None, {})
    assert topology.replica_choices(settings, live, redpanda=False) == kafka
    assert topology.replica_choices(settings, live, redpanda=True) == redpanda


async def test_an_election_that_does_not_end_is_named(proxy, app, monkeypatch):
    monkeypatch.setattr(admin, "_ELECTION_WITHIN_S", 0.2)
    await app.ensure(partitions=2)
    await app.delete("activities")
    await app.create("activities", 1)
    proxy.is_electing = True
    with pytest.raises(Unavailable, match="elected no controller"):
        await app.ensure()


async def test_only_a_lost_race_to_enlarge_counts_as_done(proxy, app, monkeypatch):
    await app.create("activities", 1)
    proxy.refuses_enlarging = True
    with monkeypatch.context() as patch:
        patch.setattr(admin, "_METADATA_WITHIN_S", 0.2)
        assert "Kafka refused Alter on the topic activities" in await app.refusal(partitions=2)
    proxy.refuses_enlarging, proxy.is_beaten_to_enlarging = False, True
    await app.ensure(partitions=2)
    assert (await app.found())["activities"].partitions == 2


async def test_a_node_starts_during_an_election_with_a_broker_down(proxy, tmp_path):
    proxy.members, proxy.live, proxy.is_electing = 3, 2, True
    with Cluster(tmp_path, proxy.address, partitions=1) as cluster:
        node = cluster.node().launch()
        async with asyncio.timeout(PATIENCE_S):
            while proxy.answers_without_controller < 10 and node.is_running:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        proxy.is_electing = False
        await asyncio.to_thread(node.wait_until_ready)
        await asyncio.to_thread(node.stop)
    assert proxy.replicas[cluster.topic("inbox")] == proxy.replicas[cluster.topic("control")] == 3
