"""When an owner takes snapshots, and what it trims."""

import asyncio
import errno
import logging
import os
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from tekhen.config.settings import load_settings
from tekhen.deployment.verify import Options
from tekhen.formats import envelopes, events
from tekhen.log.clock import Clock
from tekhen.log.embedded import snapshots as embedded_snapshots
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.processor.duties import snapshots
from tekhen.processor.duties.snapshots import Snapshotting
from tekhen.processor.service import Processor
from tekhen.processor.workflows.lane_pool import LanePool
from tekhen.registry.registry import Registry
from tekhen.store import snapshot_chunks
from tekhen.store.snapshots import check
from tests.formats.fold.world import ACTIVATION, DAY_MS, START_MS, WORK
from tests.harness import manual
from tests.harness.snapshots import flip_a_bit, piece_files
from tests.harness.waiting import PATIENCE_S

WEEK_MS = 7 * DAY_MS
LOG_BYTES = 10_000


class SetClock(Clock):
    time_ms = START_MS

    def now_ms(self):
        return self.time_ms


@pytest.fixture
async def node(tmp_path, monkeypatch):
    """Its owner does not look at its snapshots by itself."""
    monkeypatch.setattr(snapshots, "_LOOK_EVERY_S", 10**6)
    clock = SetClock()
    with (
        closing(EmbeddedLog(tmp_path / "log", clock)) as log,
        closing(Registry(tmp_path / "control", log, Options())) as registry,
    ):
        lanes = LanePool(None, registry, "executor", lanes=1, keep_parked=True)
        shared = Snapshotting(LOG_BYTES)
        processor = Processor(tmp_path / "state", log, registry, lanes, None, snapshotting=shared)
        tasks = [asyncio.create_task(each) for each in (processor.serve(processor, None), log.serve())]
        await log.inbox(0).append(envelopes.encode(ACTIVATION))
        processor.assign(frozenset({0}))
        await processor.wait_until_ready()
        owner = processor.owned[0]

        async def grow(size=0):
            """By a record that leaves no row."""
            await owner.proposals.append_with_retry(events.Submitted(f"E_{0:026}", "no:such/a.b", " " * size))

        async def take(days_later=0):
            clock.time_ms += days_later * DAY_MS
            await grow()
            await owner.snapshots.take_now()
            return owner.snapshots.recorded()[-1].snapshot

        def beginning():
            """The offset of a snapshot from which the inbox begins, and the first piece."""
            return log.inbox(0).first_offset + 1, piece_files(tmp_path / "log").positions()[0]

        yield SimpleNamespace(
            owner=owner,
            duty=owner.snapshots,
            shared=shared,
            clock=clock,
            grow=grow,
            take=take,
            beginning=beginning,
        )
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])


def at(snapshot):
    return snapshot.offset, snapshot.first_position


async def until(holds):
    async with asyncio.timeout(PATIENCE_S):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def test_the_last_week_and_the_last_two_snapshots_are_spared(node):
    await node.take()
    second, third, _ = await node.take(1), await node.take(1), await node.take(4)
    await node.duty.trim(WEEK_MS)
    assert node.beginning() == (1, 0)
    node.clock.time_ms += 2 * DAY_MS
    await node.duty.trim(WEEK_MS)
    assert node.beginning() == at(second)
    node.clock.time_ms += 100 * DAY_MS
    await node.duty.trim(WEEK_MS)
    assert node.beginning() == at(third)
    await node.take()
    assert node.duty.recorded()[0].snapshot == third


@pytest.mark.parametrize("damaged", [1, 2])
async def test_nothing_is_trimmed_on_the_strength_of_a_damaged_snapshot(node, tmp_path, caplog, damaged):
    taken = [await node.take() for _ in range(3)]
    flip_a_bit(tmp_path / "log", taken[damaged].first_position)
    await node.duty.trim(0)
    assert node.beginning() == at(taken[0])
    assert f"the snapshot at offset {taken[damaged].offset}" in caplog.text
    assert await node.duty._is_due()
    await node.take()
    assert not await node.duty._is_due()


async def test_one_is_due_when_the_inbox_has_grown_by_the_size_of_the_last(node):
    assert not await node.duty._is_due()
    await node.grow(LOG_BYTES)
    assert await node.duty._is_due()
    for number in range(100):
        await node.owner.proposals.append_with_retry(events.Submitted(f"E_{number:026}", WORK, "[]"))
    size = (await node.take()).size_bytes
    assert size > 2 * LOG_BYTES
    await node.grow(size - 1000)
    assert not await node.duty._is_due()
    await node.grow(1000)
    assert await node.duty._is_due()


async def test_a_quiet_partition_gets_two_in_two_weeks_and_then_no_more(node):
    taken_on = []
    for day in range(1, 30):
        node.clock.time_ms += DAY_MS
        if await node.duty._is_due():
            await node.duty.take_now()
            taken_on.append(day)
    assert taken_on == [7, 14]


async def test_an_inbox_that_has_lost_its_first_record_does_not_count_as_old(node):
    await node.grow()
    await node.grow()
    await node.duty._storage.trim_inbox(2)
    assert not await node.duty._is_due()


async def test_an_idle_owner_replaces_snapshots_that_were_deleted_under_it(node, tmp_path, monkeypatch):
    for _ in range(3):
        await node.take()
    await node.duty.trim(0)
    looks, is_due = [], node.duty._is_due

    async def noted_is_due():
        looks.append(await is_due())
        return looks[-1]

    monkeypatch.setattr(snapshots, "_LOOK_EVERY_S", 0.001)
    monkeypatch.setattr(node.duty, "_is_due", noted_is_due)
    serving = asyncio.create_task(node.duty.serve())
    await until(lambda: looks)
    shutil.rmtree(tmp_path / "log" / "snapshots")
    await until(lambda: any(looks) and not looks[-1])
    serving.cancel()
    await asyncio.wait([serving])
    assert node.shared.taken == 3 + 2
    for each in node.duty.recorded()[-2:]:
        await check(node.duty._storage, each.snapshot)


async def test_a_full_disk_costs_only_the_snapshot(node, tmp_path, monkeypatch, caplog):
    written = embedded_snapshots.write_durably

    def write_one(path, content):
        if piece_files(tmp_path / "log").positions():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written(path, content)

    monkeypatch.setattr(snapshots, "_LOOK_EVERY_S", 0.01)
    monkeypatch.setattr(snapshots, "_LONGEST_PAUSE_S", 0.01)
    monkeypatch.setattr(snapshot_chunks, "_CHUNK_ROWS", 1)
    monkeypatch.setattr(embedded_snapshots, "write_durably", write_one)
    await node.grow(LOG_BYTES)
    serving = asyncio.create_task(node.duty.serve())
    await until(lambda: node.shared.failures > 1)
    async with node.shared.turn:
        assert piece_files(tmp_path / "log").positions() == []
        monkeypatch.setattr(embedded_snapshots, "write_durably", written)
    await until(node.duty.recorded)
    serving.cancel()
    await asyncio.wait([serving])
    assert "is full" in next(each.message for each in caplog.records if each.levelno == logging.ERROR)


@pytest.mark.parametrize(
    ("enabled", "hours", "spared_ms"), [("false", 24, WEEK_MS), ("true", 24, DAY_MS), ("true", 720, WEEK_MS)]
)
def test_a_shorter_retention_shortens_what_is_spared(enabled, hours, spared_ms):
    prefix = "OBELISK__MAINTENANCE__GC__RETENTION__EXECUTIONS__"
    settings = load_settings(None, {f"{prefix}ENABLED": enabled, f"{prefix}MAX_AGE__HOURS": str(hours)})
    assert settings.maintenance.spared_log_ms == spared_ms


def test_the_manuals_example_spares_a_day(tmp_path):
    (tmp_path / "server.toml").write_text(
        manual.page("storage.md").read_text().split("```")[1].removeprefix("toml")
    )
    assert load_settings(tmp_path / "server.toml", {}).maintenance.spared_log_ms == DAY_MS
