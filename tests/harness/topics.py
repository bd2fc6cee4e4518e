"""Reads and writes a cluster's topics as an outside client would."""

import asyncio
import json
import subprocess

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.harness.broker import admin_client
from tests.harness.tools import need_tool
from tests.harness.waiting import PATIENCE_S


def administer(cluster, act):
    async def run():
        async with admin_client(cluster.brokers) as admin:
            return await act(admin)

    return asyncio.run(run())


def _places(cluster, short_name):
    topic = cluster.topic(short_name)
    (described,) = administer(cluster, lambda admin: admin.describe_topics([topic]))
    return [TopicPartition(topic, number) for number in range(len(described["partitions"]))]


def read(cluster, short_name):
    """Every record that is there now, partition after partition."""
    places = _places(cluster, short_name)

    async def run():
        options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
        async with AIOKafkaConsumer(bootstrap_servers=cluster.brokers, **options) as consumer:
            consumer.assign(places)
            records = []
            for place, end in sorted((await consumer.end_offsets(places)).items()):
                while await consumer.position(place) < end:
                    records += (await consumer.getmany(place, timeout_ms=100)).get(place, [])
            return records

    return asyncio.run(run())


def values(cluster, short_name):
    return [json.loads(record.value) for record in read(cluster, short_name)]


def write(cluster, short_name, *records, options=None, **fields):
    """A record is sent as JSON unless it is bytes or None."""

    async def run():
        given = {"max_request_size": 32 << 20, **(options or {})}
        async with AIOKafkaProducer(bootstrap_servers=cluster.brokers, **given) as producer:
            encoded = (
                each if isinstance(each, bytes | None) else json.dumps(each).encode() for each in records
            )
            topic, acks = cluster.topic(short_name), []
            for value in encoded:
                key = {"key": b"a null needs one"} if value is None else {}
                acks.append(await producer.send(topic, value, **key, **fields))
            return await asyncio.gather(*acks)

    return asyncio.run(run())


def histories(cluster):
    """Each execution's events by version, from the `history` topic. It fails on a fork or on disorder."""
    found = {}
    for record in values(cluster, "history"):
        events = found.setdefault(record["execution_id"], [])
        assert record["version"] <= len(events), f"a first copy came out of order: {record}"
        if record["version"] == len(events):
            events.append(record)
        assert events[record["version"]] == record, "the history has forked"
    return found


def rewind(cluster, short_name, group):
    """Has a group without members read a topic again from its start."""

    async def run():
        options = {"group_id": group, "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=cluster.brokers, **options) as consumer:
            consumer.assign(places)
            await consumer.commit(dict.fromkeys(places, 0))

    places = _places(cluster, short_name)
    asyncio.run(run())


def write_with_kcat(cluster, short_name, text, *options):
    """For what aiokafka cannot write."""
    command = [need_tool("kcat"), "-P", "-b", cluster.brokers, "-t", cluster.topic(short_name), *options]
    subprocess.run(command, input=text.encode(), timeout=PATIENCE_S, check=True)


def unread(cluster, short_name, group):
    """How many records the group has yet to commit. The topic must hold no transactions."""
    ends = {record.partition: record.offset + 1 for record in read(cluster, short_name)}
    commits = administer(cluster, lambda admin: admin.list_consumer_group_offsets(group))
    topic = cluster.topic(short_name)
    return sum(ends.values()) - sum(
        max(at.offset, 0) for place, at in commits.items() if place.topic == topic
    )
