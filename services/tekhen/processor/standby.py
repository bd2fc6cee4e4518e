"""A replica that only folds, so that its node can take the partition over at once."""

import asyncio
from contextlib import closing

from tekhen.processor.replica import Replica
from tekhen.scheduling.scheduler import Scheduler


async def stand_by(replica: Replica) -> None:
    with closing(Scheduler()) as scheduler:
        replica.attach(scheduler)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(replica.catch_up())
            while True:
                await scheduler.wait()
                scheduler.run_pending()
                replica.fold_next()
                await replica.flush_if_full()
