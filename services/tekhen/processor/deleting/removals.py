"""Has the rows of deleted trees removed, once the output topics have all that they are owed."""

import asyncio
import time
from itertools import cycle, islice

from tekhen.formats.events import RemovalContinued
from tekhen.processor.context import PartitionContext
from tekhen.processor.deleting.pacing import events_at_once
from tekhen.scheduling.cancelling import gather

_TREES_PER_EVENT = 64
_TREES_AT_ONCE = 4096  # Each one that is done wakes the loop again.
_LOOK_EVERY_S = 0.05


async def until_published(context: PartitionContext) -> None:
    """Outputs point into histories. Returns once those that exist now have been acknowledged."""
    store = context.store
    owed = store.state().partition.outputs if store.keeps_outputs else {}
    for topic in ("results", "history"):
        while store.state().partition.marks.get(topic, 0) < owed.get(topic, 0):  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY_S)


class Removals:
    def __init__(self, context: PartitionContext) -> None:
        self._context = context
        self._has_work = asyncio.Event()

    def wake(self) -> None:
        self._has_work.set()

    async def serve(self) -> None:
        while True:
            self._has_work.clear()
            if deleted_us := dict(islice(self._context.store.removals.items(), _TREES_AT_ONCE)):
                await until_published(self._context)  # A deleted tree gains no outputs.
                await self._remove(deleted_us)
            await self._has_work.wait()

    async def _remove(self, deleted_us: dict[str, int]) -> None:
        store, append = self._context.store, self._context.proposals.append_with_retry
        through_us, began_s = max(deleted_us.values()), time.monotonic()
        while left := [id_ for id_, at_us in deleted_us.items() if store.removals.get(id_) == at_us]:
            store.flush()  # The fold scans each tree, and each scan would search the write buffer.
            starts = islice(cycle(range(0, len(left), _TREES_PER_EVENT)), events_at_once(began_s))
            events = [RemovalContinued(tuple(left[at : at + _TREES_PER_EVENT]), through_us) for at in starts]
            await gather(*map(append, events))
