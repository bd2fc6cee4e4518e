import asyncio
import threading
from collections import Counter
from functools import partial

from mode.threads import WorkerThread

from tekhen.cluster.group import Group
from tekhen.config.settings import Kafka, Settings
from tekhen.log.kafka.aiokafka_private import Consumer
from tekhen.log.kafka.connection import Connection
from tests.harness.waiting import PATIENCE_S


async def test_a_consumer_stops_after_the_wait_for_a_connection_was_cancelled(broker):
    """That is how a stop that takes too long leaves a connection's future."""
    consumer = Consumer(bootstrap_servers=broker.address)
    await consumer.start()
    await consumer.topics()
    cancelled, closed = asyncio.get_running_loop().create_future(), []
    cancelled.cancel()

    def close(really, **why):
        closed.append(really(**why))
        return cancelled

    for connection in consumer._client._conns.values():
        connection.close = partial(close, connection.close)
    stopping = asyncio.ensure_future(consumer.stop())
    await asyncio.wait([stopping])
    assert closed
    assert not stopping.cancelled()


async def test_a_group_that_is_stopped_as_it_starts_leaves_no_thread(tmp_path, broker, monkeypatch):
    monkeypatch.setattr("tekhen.cluster.group._LEAVE_WITHIN_S", PATIENCE_S)
    connection = Connection(Settings(app_name="stopping", kafka=Kafka(brokers=(broker.address,))))
    before = set(threading.enumerate())
    for passes in (1, 2, 3, 4, 6, 9, 13, 21):
        group = Group(
            connection,
            url="http://127.0.0.1",
            folder=tmp_path,
            session_timeout_ms=6000,
            handlers={connection.topic("submissions"): None},
            on_joined=lambda: None,
            expired=Counter(),
        )
        serving = asyncio.create_task(group.serve())
        for _ in range(passes):
            await asyncio.sleep(0)
        serving.cancel()
        await asyncio.wait([serving])
        assert not [each for each in set(threading.enumerate()) - before if isinstance(each, WorkerThread)]
