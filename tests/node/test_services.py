"""Stopping a node's services."""

import asyncio
from contextlib import suppress

import pytest

from tekhen.node import services as module
from tekhen.node.services import open_services
from tekhen.scheduling.cancelling import cancel_once
from tests.harness.waiting import PATIENCE_S


async def poll(ended):
    try:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Event().wait()
    finally:
        ended.append(True)


async def clean_up_slowly(cleaned):
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.05)
        cleaned.append(True)


@pytest.mark.parametrize("turns", range(4))
async def test_a_service_stops_also_just_as_a_timeout_of_its_own_expires(turns):
    ended = []
    async with asyncio.timeout(PATIENCE_S), open_services() as services:
        await services.start(poll(ended))
        for _ in range(turns):
            await asyncio.sleep(0)
    assert ended == [True]


async def test_a_service_that_was_told_to_stop_before_finishes_cleaning_up():
    async def leave_at_once():
        cancel_once(asyncio.current_task())
        await clean_up_slowly(cleaned)

    cleaned = []
    async with open_services() as services:
        await services.start(leave_at_once())
        await asyncio.sleep(0.01)
    assert cleaned == [True]


async def test_the_log_names_a_service_that_is_slow_to_stop(monkeypatch, caplog):
    monkeypatch.setattr(module, "_SLOW_STOP_S", 0)
    cleaned = []
    async with open_services() as services:
        await services.start(clean_up_slowly(cleaned))
    [warning] = caplog.messages
    assert "clean_up_slowly() running at" in warning
    assert cleaned == [True]


async def test_services_finish_cleaning_up_after_another_has_failed():
    async def fail():
        raise ValueError("broken")

    async def run():
        async with open_services() as services:
            await services.start(clean_up_slowly(cleaned))
            await services.start(fail())
            await asyncio.Event().wait()

    cleaned = []
    with pytest.raises(ValueError, match="broken"):
        await run()
    assert cleaned == [True]
