"""After a move to other brokers, a source's topic is a copy whose offsets are its own."""

import asyncio
from collections import Counter

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic
from msgspec.structs import replace

from tekhen.cluster.sources import SourceReader
from tekhen.config.settings import Source, load_settings
from tekhen.formats.control_records import SourceStarted
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.connection import Connection
from tekhen.node.moving import positions
from tests.harness import topics
from tests.harness.cluster import Cluster
from tests.harness.waiting import PATIENCE_S

HOUR_MS = 3_600_000
# With their times, which are out of order. The former app has read up to `last`.
ORIGINAL = [(b"expired", 1), (b"old", 2), (b"as old", 5), (b"last", 5), (b"late", 3), (b"new", 6)]
READ = 4
# What each partition of the new topic has, and what is read of it.
CASES = [
    (ORIGINAL, [b"late", b"new"]),
    (ORIGINAL[1:], [b"late", b"new"]),
    ([(b"earlier", 0), *ORIGINAL], [b"late", b"new"]),
    ([(b"of another", 4), (b"topic", 7)], [b"of another", b"topic"]),
]


def reader_of(cluster, name, partitions):
    topic = NewTopic(cluster.topic(name), len(partitions), 1, topic_configs={"retention.ms": "-1"})
    topics.administer(cluster, lambda admin: admin.create_topics([topic]))

    async def write():
        async with AIOKafkaProducer(bootstrap_servers=cluster.brokers) as producer:
            for number, records in enumerate(partitions):
                for value, hour in records:
                    await producer.send(
                        topic.name, value, partition=number, timestamp_ms=(hour + 1) * HOUR_MS
                    )

    asyncio.run(write())
    connection = Connection(load_settings(None, cluster.env))
    return connection, SourceReader(connection, Source(topic.name, "a:b/c.d", "earliest"), 6000)


def test_a_source_goes_on_after_the_record_that_was_read_last(tmp_path, broker, caplog):
    cluster = Cluster(tmp_path, broker.address)
    connection, old = reader_of(cluster, "orders", [ORIGINAL] * len(CASES))
    _, new = reader_of(cluster, "copy", [records for records, _ in CASES])
    commits = {TopicPartition(old.topic.name, number): READ for number in range(len(CASES))}
    taken = [[] for _ in CASES]

    async def move():
        start = await positions.resumed(connection, SourceStarted(FORMAT, old.group, {}), commits)
        # The new app is backed up in turn, before it has read anything.
        start = await positions.resumed(connection, replace(start, group=new.group), {})
        has_all = asyncio.Event()

        async def take(incoming):
            taken[incoming.partition].append(incoming.value)
            if all(values[-1:] == expected[-1:] for values, (_, expected) in zip(taken, CASES, strict=True)):
                has_all.set()

        async with asyncio.timeout(PATIENCE_S), asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(new.serve(start, take, Counter()))
            await has_all.wait()
            reading.cancel()

    asyncio.run(move())
    assert taken == [expected for _, expected in CASES]
    assert f"Partition 3 of {new.topic.name} lacks the record" in caplog.text
