"""Queries that are under way, or arrive, while their partition is taken from the node."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from tekhen.deployment.verify import Options
from tekhen.formats import envelopes, events
from tekhen.formats.jobs import JobFilter, JobSpec
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.processor.jobs import parts
from tekhen.processor.retrying.planner import RetryPlanner
from tekhen.processor.service import Processor
from tekhen.processor.workflows.lane_pool import LanePool
from tekhen.protocol.errors import Moved, Unavailable
from tekhen.protocol.queries import AdvanceJob, CountMatches, PlanRetry
from tekhen.registry.registry import Registry
from tests.formats.fold.world import ACTIVATION, WORK

IDS = [f"E_{number:026}" for number in range(200)]
COUNT = CountMatches(JobFilter(created_from_us=1))
ALL, NONE = frozenset({0}), frozenset()


@pytest.fixture
async def node(tmp_path):
    with (
        closing(EmbeddedLog(tmp_path / "log")) as log,
        closing(Registry(tmp_path / "control", log, Options())) as registry,
    ):
        lanes = LanePool(None, registry, "executor", lanes=1, keep_parked=True)
        processor = Processor(tmp_path / "state", log, registry, lanes, None)
        syncing = asyncio.create_task(log.serve())
        serving = asyncio.create_task(processor.serve(processor, None))
        history = [ACTIVATION, *(events.Submitted(id_, WORK, "[]") for id_ in IDS)]
        await asyncio.gather(*(log.inbox(0).append(envelopes.encode(event)) for event in history))
        processor.assign(ALL)
        await processor.wait_until_ready()
        yield SimpleNamespace(processor=processor, serving=serving)
        for task in (serving, syncing):
            task.cancel()
            await asyncio.wait([task])


async def lose(processor):
    processor.assign(NONE)
    await processor._settled.wait()
    assert not processor.owned


async def test_a_count_does_not_keep_the_partition_from_coming_back(node, monkeypatch):
    monkeypatch.setattr(parts, "_SCANNED_AT_ONCE", 1)
    counting = asyncio.create_task(node.processor.ask(0, COUNT))
    for _ in range(20):
        await asyncio.sleep(0)
    await lose(node.processor)
    node.processor.assign(ALL)
    ready = asyncio.create_task(node.processor.wait_until_ready())
    await asyncio.wait([ready, node.serving], return_when=asyncio.FIRST_COMPLETED)
    assert not node.serving.done(), node.serving.exception().exceptions
    with pytest.raises(Moved):
        await counting
    assert await node.processor.ask(0, COUNT) == len(IDS)


async def test_a_retry_that_is_being_planned_is_sent_to_the_next_owner(node, monkeypatch):
    began, replayed = asyncio.Event(), asyncio.Event()

    async def plan(planner, execution, _start):
        began.set()
        await replayed.wait()
        return planner._store.execution(execution.id)

    monkeypatch.setattr(RetryPlanner, "plan", plan)
    planning = asyncio.create_task(node.processor.ask(0, PlanRetry(IDS[0])))
    await began.wait()
    await lose(node.processor)
    replayed.set()
    with pytest.raises(Moved):
        await planning


async def test_a_plan_that_fails_fails_alone(node, monkeypatch):
    async def plan(*_):
        raise ValueError("no plan")

    monkeypatch.setattr(RetryPlanner, "plan", plan)
    with pytest.raises(ValueError, match="no plan"):
        await node.processor.ask(0, PlanRetry(IDS[0]))
    assert await node.processor.ask(0, COUNT) == len(IDS)


async def test_a_job_is_refused_while_the_owner_waits_for_its_last_confirmation(node, monkeypatch):
    """Any other error would end the coordinator's partition, and so the node."""
    confirming = asyncio.Event()

    async def confirm(_end):
        confirming.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(node.processor.owned[0].store.cache.stream, "confirm", confirm)
    node.processor.assign(NONE)
    await confirming.wait()
    with pytest.raises(Unavailable):
        await node.processor.ask(0, AdvanceJob("J_1", JobSpec("cancel", JobFilter()), 0, "list"))
