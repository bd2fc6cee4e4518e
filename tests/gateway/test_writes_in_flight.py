import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from tekhen.formats.events import ACCEPTED, Submitted
from tekhen.gateway.app import Gateway, create_app
from tekhen.gateway.http.admission import Capacity

BODY = {"ffqn": "t:p/i.f", "params": ["x" * 100]}


class SlowLog:
    """Submissions wait until they are let through."""

    partitions = 1

    def __init__(self):
        self.arrived, self.let_through = asyncio.Event(), asyncio.Event()

    async def propose(self, event):
        if isinstance(event, Submitted):
            self.arrived.set()
            await self.let_through.wait()
        return ACCEPTED


@asynccontextmanager
async def serving(log, capacity):
    gateway = Gateway(log, SimpleNamespace(active_id=None), None, 1000, 1000, lambda: None, capacity=capacity)
    async with TestClient(TestServer(create_app(gateway))) as client:
        yield client


@pytest.mark.parametrize(
    ("capacity", "named"), [(Capacity(1), "1 requests"), (Capacity(None, 50), "50 bytes of bodies")]
)
async def test_writes_past_the_limit_are_refused_until_others_end(capacity, named):
    log = SlowLog()
    async with serving(log, capacity) as client:
        first = asyncio.ensure_future(client.post("/v1/executions", json=BODY))
        await log.arrived.wait()
        refused = await client.post("/v1/executions", json=BODY)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert f"the limit is {named} in flight" in await refused.text()
        for action in ("cancel", "pause"):
            assert (await client.put(f"/v1/executions/E_{'0' * 26}/{action}")).status == 200

        log.let_through.set()
        assert (await first).status == 201
        assert (await client.post("/v1/executions", json=BODY)).status == 201
        assert (capacity.requests, capacity.body_bytes) == (0, 0)
