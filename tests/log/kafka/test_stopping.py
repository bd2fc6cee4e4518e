import asyncio
from functools import partial

from tekhen.log.kafka.aiokafka_private import Consumer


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
