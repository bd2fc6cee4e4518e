import asyncio

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions

from tests.harness.app import App
from tests.harness.cluster import Cluster

ALIKE = ("inbox", "submissions", "fulfilments", "dead-letters", "results", "history")


async def enlarge(cluster, partitions):
    admin = AIOKafkaAdminClient(bootstrap_servers=cluster.brokers)
    await admin.start()
    try:
        names = [cluster.topic(name) for name in ALIKE]
        await admin.create_partitions({name: NewPartitions(partitions) for name in names})
        while any(len(topic["partitions"]) < partitions for topic in await admin.describe_topics(names)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    finally:
        await admin.close()


def test_topics_that_were_all_enlarged_alike_are_refused(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=2) as cluster:
        cluster.node("gateway").start("-d", App().write(tmp_path / "app")).stop()
        asyncio.run(enlarge(cluster, 3))
        del cluster.env["OBELISK__KAFKA__PARTITIONS"]
        assert "has 3 partitions but was created with 2" in cluster.node().refused_start()
