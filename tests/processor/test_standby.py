"""A processor that only stands by."""

import asyncio

from tekhen.formats import envelopes
from tekhen.formats.events import OwnerChanged
from tekhen.log.streams import Record
from tekhen.processor.replica import Replica
from tekhen.processor.service import Processor
from tekhen.protocol.errors import Trimmed
from tests.harness.snapshots import embedded_log, take
from tests.harness.waiting import PATIENCE_S

RECORDS = [Record(number, 1, envelopes.encode(OwnerChanged(number))) for number in range(3)]


async def test_it_stops_also_at_the_moment_that_a_trim_overtakes_it(tmp_path, monkeypatch):
    def stop_and_be_overtaken(*_):
        monkeypatch.undo()
        serving.cancel()
        raise Trimmed

    async with embedded_log(tmp_path / "log", RECORDS) as log:
        processor = Processor(tmp_path / "state", log, None, None, None)
        processor.on_ownership = (has_caught_up := asyncio.Event()).set
        processor.assign(frozenset(), frozenset({0}))
        serving = asyncio.create_task(processor.serve(processor, None))
        await has_caught_up.wait()
        (store := processor.replicas[0].store).flush()
        await take(store, log.snapshots(0))
        await log.snapshots(0).trim_inbox(2)

        monkeypatch.setattr(Replica, "fold_next", stop_and_be_overtaken)
        await log.inbox(0).append(envelopes.encode(OwnerChanged(3)))
        await asyncio.wait([serving], timeout=PATIENCE_S)
        assert serving.cancelled()
