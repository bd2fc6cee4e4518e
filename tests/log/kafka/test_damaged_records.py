"""Records that have decayed on a broker, which sends them without looking at them."""

import asyncio
from collections import Counter
from contextlib import closing

import pytest
from aiokafka.consumer import fetcher

from tekhen.cluster.sources import SourceReader
from tekhen.config.settings import Source, load_settings
from tekhen.formats.control_records import SourceStarted
from tekhen.formats.rows import Partition
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.log import open_kafka
from tekhen.node.services import open_services
from tekhen.protocol.errors import StorageError
from tekhen.store import restoring, seeding
from tests.formats.fold.world import story
from tests.harness.cluster import Cluster
from tests.harness.snapshots import fold_on, opened_store, records_of
from tests.harness.waiting import PATIENCE_S

_BASE_OFFSET, _LENGTH = slice(0, 8), slice(8, 12)  # in the header of a batch


def decay(monkeypatch, offset):
    """Flips the last bit of every fetched batch that begins there."""
    parse = fetcher.MemoryRecords

    def flipped(fetched):
        parts, rest = [], bytearray(fetched)
        while rest:
            size = _LENGTH.stop + int.from_bytes(rest[_LENGTH])
            batch, rest = rest[:size], rest[size:]
            batch[-1] ^= int.from_bytes(batch[_BASE_OFFSET]) == offset
            parts.append(batch)
        return parse(b"".join(parts))

    monkeypatch.setattr(fetcher, "MemoryRecords", flipped)


async def test_a_record_of_the_inbox_with_a_wrong_checksum_stops_the_node(tmp_path, broker, monkeypatch):
    async with open_kafka(load_settings(None, Cluster(tmp_path, broker.address, partitions=1).env)) as log:
        decay(monkeypatch, await log.inbox(0).append(b"{}"))
        with closing(log.inbox(0).subscribe(0, lambda: None)), pytest.raises(ExceptionGroup) as stopped:
            async with asyncio.timeout(PATIENCE_S):
                await log.serve()
    assert stopped.group_contains(StorageError, match="has sent a damaged record .*inbox")


async def test_a_damaged_record_of_a_source_stops_the_node_before_anything_is_skipped(
    tmp_path, broker, monkeypatch
):
    async with open_kafka(load_settings(None, Cluster(tmp_path, broker.address, partitions=1).env)) as log:
        decay(monkeypatch, await log.inbox(0).append(b"{}"))
        reader = SourceReader(
            log.connection, Source(topic=log.inbox(0).place.topic, ffqn="a:b/c.d", start="earliest"), 6000
        )
        with pytest.raises(StorageError, match=r"the source topic .* has a damaged record"):
            async with asyncio.timeout(PATIENCE_S):
                await reader.serve(SourceStarted(FORMAT, reader.group, {}), pytest.fail, Counter())


async def test_a_piece_with_a_wrong_checksum_falls_back_to_the_snapshot_before(
    tmp_path, broker, monkeypatch, caplog
):
    settings = load_settings(None, Cluster(tmp_path, broker.address, partitions=1).env)
    async with open_services() as services:
        log = await services.enter_async_context(open_kafka(settings))
        await services.start(log.serve())
        storage = log.snapshots(0)
        with opened_store(tmp_path / "original") as original, opened_store(tmp_path / "state") as store:
            fold_on(original, records_of(story(3)))
            for _ in range(2):
                await seeding.seed(log.inbox(0), storage, original.pinned_rows(), Partition())
            last_chunk = (await storage.span()).end - 2
            decay(monkeypatch, last_chunk)
            async with asyncio.timeout(PATIENCE_S):
                await restoring.restore(store, storage)
            assert list(store.pinned_rows()) == list(original.pinned_rows())
    assert store.damaged_snapshots == 1
    assert (
        f"offset {last_chunk} of partition 0 of {settings.app_name}.snapshots fails its checksum"
        in caplog.text
    )
