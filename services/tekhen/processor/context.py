"""What the parts of one partition's owner share."""

import asyncio
from dataclasses import dataclass

from tekhen.log.clock import Clock
from tekhen.processor.proposals import Proposals
from tekhen.protocol.local import LocalWorker
from tekhen.scheduling.scheduler import Scheduler
from tekhen.store.partition import PartitionStore


@dataclass(frozen=True, eq=False)
class PartitionContext:
    store: PartitionStore
    proposals: Proposals
    scheduler: Scheduler
    tasks: asyncio.TaskGroup  # for what has to wait on something other than the log
    clock: Clock
    worker: LocalWorker | None
