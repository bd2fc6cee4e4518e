import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiokafka.admin import NewTopic

from tekhen.log.kafka.sending import Outgoing, Sender
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.retry import until_answered
from tests.harness.broker import admin_client


async def test_a_producer_that_dies_is_replaced_without_a_stray_error(broker, app_name):
    async with admin_client(broker.address) as admin:
        await admin.create_topics([NewTopic(app_name, 1, 1)])
    strays, records = [], [Outgoing(b"x", 0)]
    asyncio.get_running_loop().set_exception_handler(lambda _, context: strays.append(context))
    sender = Sender(SimpleNamespace(options=lambda: {"bootstrap_servers": broker.address}), 1 << 20)
    try:
        await until_answered(lambda: sender.send(app_name, records))
        sender._producer._sender._maybe_wait_for_pid = AsyncMock(side_effect=ConnectionError)
        with pytest.raises(Unavailable):
            await sender.send(app_name, records)
            await sender.send(app_name, records)
        assert (await sender.send(app_name, records))[0].offset > 0
    finally:
        await sender.close()
    assert strays == []
