"""Wakes those who wait for an execution to change."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from tekhen.formats.rows import Execution
from tekhen.protocol.errors import Moved

Condition = Callable[[Execution], bool]


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[str, dict[asyncio.Future[Execution], Condition]] = {}

    def awaited_ids(self) -> list[str]:
        """An id comes once for each who waits."""
        return [id_ for id_, waiting in self._waiting.items() for met in waiting if not met.done()]

    async def wait(self, current: Execution, condition: Condition, timeout_s: float) -> Execution | None:
        """The first state that meets the condition, or None once the time is up."""
        return current if condition(current) else await self.wait_for_any([current.id], condition, timeout_s)

    async def wait_for_any(
        self, ids: Collection[str], condition: Condition, timeout_s: float
    ) -> Execution | None:
        """As `wait`, for the changes to come. The ids must differ."""
        met: asyncio.Future[Execution] = asyncio.get_running_loop().create_future()
        for id_ in ids:
            self._waiting.setdefault(id_, {})[met] = condition
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    return await met
            return None
        finally:
            for id_ in ids:
                del self._waiting[id_][met]
                if not self._waiting[id_]:
                    del self._waiting[id_]

    def notify(self, execution: Execution) -> None:
        for met, condition in self._waiting.get(execution.id, {}).items():
            if not met.done() and condition(execution):
                met.set_result(execution)

    def abandon(self) -> None:
        for waiting in self._waiting.values():
            for met in waiting:
                if not met.done():
                    met.set_exception(Moved("this node no longer owns the partition", maybe_appended=False))
