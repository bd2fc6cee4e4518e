"""The steps of an erasure that take a partition's owner."""

import asyncio

from tekhen.formats.events import ErasureBegun
from tekhen.processor.context import PartitionContext
from tekhen.processor.duties.snapshots import Snapshots
from tekhen.processor.erasure.stray_pieces import StrayPieces
from tekhen.protocol.erasures import ANSWER_AFTER_S
from tekhen.protocol.errors import Misread, StorageError, Trimmed, Unavailable
from tekhen.protocol.queries import ErasureOutcome, TakeErasureStep
from tekhen.protocol.retry import until_answered

_REMOVAL_WITHIN_S = 120.0
_REMOVAL_POLL_S = 0.05
_TRIMS = 3


class PartitionSteps:
    def __init__(self, context: PartitionContext, snapshots: Snapshots, strays: StrayPieces) -> None:
        self._strays = strays
        self._context = context
        self._snapshots = snapshots
        self._running: dict[TakeErasureStep, asyncio.Task[ErasureOutcome]] = {}

    async def take(self, query: TakeErasureStep) -> ErasureOutcome | None:
        if query not in self._running:
            # Other entries are of an erasure that has been given up, or of the step before.
            self._running = {query: self._context.tasks.create_task(self._outcome(query))}
        step = self._running[query]
        await asyncio.wait([step], timeout=ANSWER_AFTER_S)
        return step.result() if step.done() and not step.cancelled() else None

    async def _outcome(self, query: TakeErasureStep) -> ErasureOutcome:
        try:
            return await (self._begin() if query.step == "begin" else self._trim())
        except (Trimmed, Misread):
            raise
        except (Unavailable, StorageError) as error:
            return ErasureOutcome((str(error),))

    async def _begin(self) -> ErasureOutcome:
        """Afterwards nothing that was deleted before is written to the log again."""
        store = self._context.store
        await self._wait_for_removals()
        before = store.state().partition
        await self._context.proposals.append_with_retry(ErasureBegun(before.erasures_requested + 1))
        through = store.state().partition.erasures_requested
        await self._snapshots.wait_for_turn()
        return ErasureOutcome(through=through, had_requests=through > before.erasures_done + 1)

    async def _wait_for_removals(self) -> None:
        store = self._context.store
        waited_for = set(store.removals)
        try:
            async with asyncio.timeout(_REMOVAL_WITHIN_S):
                while waited_for := waited_for & store.removals.keys():  # noqa: ASYNC110
                    await asyncio.sleep(_REMOVAL_POLL_S)
        except TimeoutError:
            raise Unavailable(
                f"the rows of {min(waited_for)} are still being removed, or wait to be published"
            ) from None

    async def _trim(self) -> ErasureOutcome:
        end = await until_answered(self._context.store.cache.stream.end)  # It is past the closed segments.
        await until_answered(self._context.store.cache.catch_up)
        for _ in range(_TRIMS):
            for _ in range(2):  # A damaged snapshot must still have one to fall back on.
                await self._snapshots.take_now()
            await self._snapshots.trim(spare_ms=0)
            if self._snapshots.inbox_first >= end - 1 and not await self._strays.are_there():
                return ErasureOutcome()
        raise Unavailable("its new snapshots keep being damaged, or another node is still writing an old one")
