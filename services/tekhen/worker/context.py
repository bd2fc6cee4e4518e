"""What the attempts of one worker share."""

import asyncio
from dataclasses import dataclass

from tekhen.log.streams import Log
from tekhen.protocol.local import LocalOwners
from tekhen.protocol.owners import Owners
from tekhen.protocol.renewals import Renewals
from tekhen.registry.registry import Registry
from tekhen.scheduling.scheduler import Scheduler
from tekhen.worker.activities import Activities
from tekhen.worker.slots import Slots
from tekhen.worker.starts import Starts


@dataclass(frozen=True, eq=False)
class WorkerContext:
    log: Log
    owners: Owners
    renewals: Renewals
    local_owners: LocalOwners | None
    registry: Registry
    activities: Activities
    slots: Slots
    starts: Starts
    scheduler: Scheduler
    tasks: asyncio.TaskGroup  # for what has to wait on another node or on a program
