"""A node stops by cancelling its tasks once. A call that swallowed that would keep the node running."""

import asyncio
import itertools

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic

from tekhen.config.settings import Kafka, Settings
from tekhen.log.kafka.admin import administer
from tekhen.log.kafka.beginnings import read_beginnings
from tekhen.log.kafka.connection import Connection
from tests.harness import topics
from tests.harness.cluster import Cluster


class CancelledAtWait:
    """Runs a coroutine, and cancels its task just as its wait number `count` is over."""

    def __init__(self, coroutine, count):
        self.coroutine, self.count = coroutine, count

    def __await__(self):
        task, resume, waits = asyncio.current_task(), lambda: self.coroutine.send(None), 0
        while True:
            try:
                awaited = resume()
            except StopIteration:
                return
            waits += 1
            if waits == self.count and awaited is not None:
                awaited.add_done_callback(lambda _: task.cancel())
            try:
                yield awaited
                resume = lambda: self.coroutine.send(None)  # noqa: E731
            except BaseException as error:
                resume = lambda error=error: self.coroutine.throw(error)  # noqa: E731


async def read_first_record(connection):
    await read_beginnings(connection, {TopicPartition(connection.topic("inbox"), 0): 1}, ())


async def describe_inbox(connection):
    async with administer(connection) as admin:
        await admin.describe(["inbox"])


@pytest.mark.parametrize("call", [read_first_record, describe_inbox])
def test_a_cancellation_that_comes_with_an_answer_is_not_lost(tmp_path, broker, call):
    cluster = Cluster(tmp_path, broker.address)
    topics.administer(cluster, lambda admin: admin.create_topics([NewTopic(cluster.topic("inbox"), 1, 1)]))
    topics.write(cluster, "inbox", b"{}")
    connection = Connection(Settings(app_name=cluster.app_name, kafka=Kafka(brokers=(broker.address,))))

    async def run(count):
        await CancelledAtWait(call(connection), count)

    async def cancel_at_each_wait():
        for count in itertools.count(1):
            task = asyncio.create_task(run(count))
            await asyncio.wait([task])
            if not task.cancelling():
                task.result()
                return count
            assert task.cancelled(), f"wait {count} lost its cancellation"

    assert asyncio.run(cancel_at_each_wait()) > 3
