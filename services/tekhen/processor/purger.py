"""Purges a partition's files after each erasure, on every node that has any, also one that was stopped."""

import asyncio
import logging
from contextlib import suppress

from tekhen.formats.tables import PARTITION, PARTITION_KEY
from tekhen.protocol.erasures import ANSWER_AFTER_S
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.queries import ErasureOutcome
from tekhen.store.partition import PartitionStore

logger = logging.getLogger(__name__)

_PAUSE_AFTER_FAILURE_S = 10.0
_POLL_S = 0.05


class Purger:
    def __init__(self, store: PartitionStore) -> None:
        self._store = store
        self._purged = store.rocks.purge_number
        self._problem: str | None = None
        self._has_news = asyncio.Event()

    def note_flush(self) -> None:
        self._has_news.set()

    async def serve(self) -> None:
        rocks = self._store.rocks
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            # Until `Erased` has left the write buffer, so may the removal of the rows not have.
            stored = rocks.get_flushed(PARTITION_KEY)
            if stored is not None and (done := PARTITION.decode(stored).erasures_done) > self._purged:
                try:
                    await rocks.purge(done)
                    self._purged, self._problem = done, None
                except StorageError as error:
                    if self._problem is None:
                        logger.error("Deleted data is still in this node's files: %s", error)
                    self._problem = str(error)
                    await asyncio.sleep(_PAUSE_AFTER_FAILURE_S)
                    self._has_news.set()

    async def outcome(self, through: int) -> ErasureOutcome | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_AFTER_S):
                while self._purged < through:
                    if self._problem is not None:
                        raise Unavailable(self._problem)
                    await asyncio.sleep(_POLL_S)
                return ErasureOutcome()
        return None
