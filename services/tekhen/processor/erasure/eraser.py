"""An owner's part in erasures."""

import asyncio
from contextlib import suppress

from tekhen.log.streams import Log
from tekhen.processor.context import PartitionContext
from tekhen.processor.duties.snapshots import Snapshots
from tekhen.processor.erasure.coordinator import ErasureCoordinator
from tekhen.processor.erasure.partition_steps import PartitionSteps
from tekhen.processor.erasure.stray_pieces import StrayPieces
from tekhen.protocol import erasures
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import Compact, ErasureOutcome, TakeErasureStep

_LOOK_EVERY_S = 60.0
_CLOCK_SLACK_US = 600 * 1_000_000


class Eraser:
    def __init__(
        self, context: PartitionContext, snapshots: Snapshots, turn: asyncio.Lock, log: Log, owners: Owners
    ) -> None:
        self._context = context
        self._owners = owners
        self._is_shared = log.is_shared
        self._strays = StrayPieces(context.store, log.snapshots(context.store.number), turn)
        self._steps = PartitionSteps(context, snapshots, self._strays)
        self._coordinator = ErasureCoordinator(log, owners, context.tasks)

    async def answer(self, query: Compact | TakeErasureStep) -> ErasureOutcome | None:
        if isinstance(query, Compact):
            return await self._coordinator.compact(query)
        return await self._steps.take(query)

    async def serve(self) -> None:
        """Asks for an erasure while one is due."""
        while True:
            if await self._is_due():
                with suppress(Unavailable):
                    await self._owners.ask(erasures.COORDINATOR, Compact(None))
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _is_due(self) -> bool:
        partition = self._context.store.state().partition
        if since_us := partition.erasure_due_since_us:
            waited_us = self._context.clock.now_ms() * 1000 - since_us
            is_requested = partition.erasures_requested > partition.erasures_done
            # If the request came from a clock that was ahead, nobody knows how long it has waited.
            return waited_us >= erasures.DUE_AFTER_US or (is_requested and waited_us < -_CLOCK_SLACK_US)
        with suppress(StorageError):  # The snapshots' own duty reports that.
            return self._is_shared and partition.erasures_done > 0 and await self._strays.are_there()
        return False
