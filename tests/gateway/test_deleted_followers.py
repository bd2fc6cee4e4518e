"""A tree is deleted while somebody follows it."""

import asyncio

import aiohttp
import pytest

from tekhen import Client
from tekhen.formats.rows import Tombstone
from tekhen.http_client import Refused
from tekhen.protocol.queries import ReadTombstone
from tests.gateway.scripted import ID, PATH, WAITING, ScriptedOwners, serving


def deleting_owners():
    owners = ScriptedOwners(None)
    tombstone = Tombstone(ID, 1, 2_000_000, 3_000_000, needs_erasure=True)
    owners.answer = lambda _, query: tombstone if isinstance(query, ReadTombstone) else WAITING
    return owners


async def test_the_client_raises_410():
    def wait_for_result(port):
        with Client(f"http://127.0.0.1:{port}", "token") as client:
            client.result(ID)

    async with serving(deleting_owners()) as api:
        with pytest.raises(Refused, match="deleted at 1970-01-01T00:00:02") as refusal:
            await asyncio.to_thread(wait_for_result, api.port)
    assert refusal.value.status == 410


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_the_answer_does_not_pass_for_a_whole_one(accept):
    async with serving(deleting_owners()) as api:
        with pytest.raises(aiohttp.ClientError):
            await api.call("GET", f"{PATH}?follow=true", headers={"Accept": accept})
