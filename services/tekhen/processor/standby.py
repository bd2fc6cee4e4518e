"""A replica that only folds, so that its node can take the partition over at once."""

import asyncio
from contextlib import closing

from tekhen.processor.replica import Replica
from tekhen.scheduling.scheduler import Scheduler
from tekhen.scheduling.turns import Turns

# Small, so that a long catch-up delays neither the node's own partitions nor its heartbeats.
_BATCH_ROWS = 500


async def stand_by(replica: Replica, turns: Turns) -> None:
    def fold() -> bool:
        return replica.fold_next(_BATCH_ROWS) is not None and not replica.store.rocks.is_full

    with closing(Scheduler()) as scheduler:
        replica.attach(scheduler)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(replica.catch_up())
            while True:
                await scheduler.wait()
                scheduler.run_pending()
                await turns.take(fold)
                await replica.flush_if_full()
