"""An owner's part in erasures."""

import asyncio
from contextlib import suppress

from tekhen.log.streams import Log
from tekhen.processor.context import PartitionContext
from tekhen.processor.duties.snapshots import Snapshots
from tekhen.processor.erasure.coordinator import ErasureCoordinator
from tekhen.processor.erasure.partition_steps import PartitionSteps
from tekhen.protocol import erasures
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import Compact, ErasureOutcome, TakeErasureStep

_LOOK_EVERY_S = 60.0


class Eraser:
    def __init__(self, context: PartitionContext, snapshots: Snapshots, log: Log, owners: Owners) -> None:
        self._context = context
        self._owners = owners
        self._steps = PartitionSteps(context, snapshots)
        self._coordinator = ErasureCoordinator(log, owners, context.tasks)

    async def answer(self, query: Compact | TakeErasureStep) -> ErasureOutcome | None:
        if isinstance(query, Compact):
            return await self._coordinator.compact(query)
        return await self._steps.take(query)

    async def serve(self) -> None:
        """Asks for an erasure while one is due."""
        while True:
            since_us = self._context.store.state().partition.erasure_due_since_us
            if since_us and since_us + erasures.DUE_AFTER_US <= self._context.clock.now_ms() * 1000:
                with suppress(Unavailable):
                    await self._owners.ask(erasures.COORDINATOR, Compact(None))
            await asyncio.sleep(_LOOK_EVERY_S)
