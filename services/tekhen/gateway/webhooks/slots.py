"""Holds new requests back while enough handlers are running code. A handler that waits does not count."""

import asyncio


class Slots:
    def __init__(self, count: int | None) -> None:
        self._count = count
        self._running: set[str] = set()
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(self, request_id: str) -> None:
        async with self._queue:
            while self._count is not None and len(self._running) >= self._count:
                self._freed.clear()
                await self._freed.wait()
            self._running.add(request_id)

    def mark(self, request_id: str, is_running: bool) -> None:
        """A handler whose wait is over does not queue again: finishing it frees the most."""
        if is_running:
            self._running.add(request_id)
        else:
            self._running.discard(request_id)
            self._freed.set()
