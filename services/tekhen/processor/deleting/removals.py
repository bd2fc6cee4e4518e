"""Has the rows of deleted trees removed, once the output topics have all that they are owed."""

import asyncio

from tekhen.formats.events import RemovalContinued
from tekhen.processor.context import PartitionContext

_TREES_PER_EVENT = 64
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
        removals = self._context.store.removals
        while True:
            self._has_work.clear()
            if deleted := list(removals.items()):
                await until_published(self._context)  # A deleted tree gains no outputs.
                for start in range(0, len(deleted), _TREES_PER_EVENT):
                    await self._remove(dict(deleted[start : start + _TREES_PER_EVENT]))
            await self._has_work.wait()

    async def _remove(self, deleted_us: dict[str, int]) -> None:
        store = self._context.store
        while left := tuple(id_ for id_, at_us in deleted_us.items() if store.removals.get(id_) == at_us):
            store.flush()  # The fold scans each tree, and each scan would search the write buffer.
            await self._context.proposals.append_with_retry(RemovalContinued(left, max(deleted_us.values())))
