"""A replica that only folds, so that its node can take the partition over at once."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing

from tekhen.processor.replica import Replica
from tekhen.scheduling.scheduler import Scheduler

# A long catch-up must delay neither the node's own partitions nor its heartbeats. So standbys take turns with
# small batches, and beside an owner they leave the event loop as much time as each took.
_BATCH_ROWS = 500
_SHORTEST_PAUSE_S = 0.002


async def stand_by(replica: Replica, turn: asyncio.Lock, has_owners: Callable[[], bool]) -> None:
    with closing(Scheduler()) as scheduler:
        replica.attach(scheduler)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(replica.catch_up())
            while True:
                await scheduler.wait()
                scheduler.run_pending()
                async with turn:
                    began_s = time.perf_counter()
                    replica.fold_next(_BATCH_ROWS)
                    pause_s = time.perf_counter() - began_s
                    if pause_s >= _SHORTEST_PAUSE_S:
                        await asyncio.sleep(pause_s if has_owners() else 0)
                await replica.flush_if_full()
