"""What a step costs the event loop, and a replica without an owner."""

import asyncio
import sys
from collections import Counter
from contextlib import closing

from tekhen.formats import envelopes, events
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.processor.replica import Replica
from tekhen.scheduling.scheduler import Scheduler
from tekhen.store.partition import PartitionStore
from tekhen.testing.engine import Engine
from tests.formats.fold.world import ACTIVATION, ROOTS, WORK
from tests.harness.app import App

STEPS = 200
APP = App()
APP.activity("t:o/work.next", "export default (n) => n + 1", {"n": "u32"}, "result<u32>")
CHAIN = APP.workflow(
    "t:o/flow.chain",
    f"""
    import {{ next }} from "t:o/work";
    export default () => Array({STEPS}).fill().reduce((n) => next(n), 0);
    """,
    returns="result<u32>",
)


def test_no_step_needs_a_task_or_a_timer_of_its_own(tmp_path, monkeypatch):
    made = Counter()

    def counted(name):
        original = getattr(asyncio.BaseEventLoop, name)

        def count(*arguments, **options):
            frame = sys._getframe(1)
            while frame and "/tekhen/" not in frame.f_code.co_filename:
                frame = frame.f_back
            made[frame and frame.f_code.co_filename.rpartition("/tekhen/")[2]] += 1
            return original(*arguments, **options)

        return count

    with Engine(APP.write(tmp_path / "app"), tmp_path / "data") as engine:
        for name in ("create_task", "call_at"):
            monkeypatch.setattr(asyncio.BaseEventLoop, name, counted(name))
        assert engine.run(CHAIN) == STEPS
    # These sweep or poll by the clock, however many steps there are.
    by_the_clock = {"scheduling/deadlines.py", "testing/engine.py", "processor/responder.py", None}
    assert made["testing/engine.py"] > 0
    assert sum(count for file, count in made.items() if file not in by_the_clock) < STEPS / 4, made


async def test_a_replica_alone_folds_and_stores_and_appends_nothing(tmp_path):
    with closing(EmbeddedLog(tmp_path / "log")) as log:
        inbox, scheduler = log.inbox(0), Scheduler()
        syncing = asyncio.create_task(log.serve())
        for event in (ACTIVATION, events.Submitted(ROOTS[0], WORK, "[]")):
            await inbox.append(envelopes.encode(event))
        with closing(PartitionStore(tmp_path / "state", inbox, 0, 1)) as store:
            replica = Replica(store, scheduler, log.snapshots(0))
            async with replica.following():
                await scheduler.wait()
                batch = replica.fold_next()
            scheduler.close()
        syncing.cancel()
        assert [verdict for _, verdict in batch.verdicts] == [events.ACCEPTED] * 2
        assert (await inbox.end(), len(log.offers)) == (2, 0)
    with closing(PartitionStore(tmp_path / "state", None, 0, 1)) as store:
        assert store.ids_that_may_be_owed() == [ROOTS[0]]
