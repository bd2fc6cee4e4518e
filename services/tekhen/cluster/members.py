"""The processors that Kafka counts as alive: the members of their consumer group. Any node can ask."""

import asyncio
import logging
from contextlib import suppress

from aiokafka.errors import KafkaError

from tekhen.log.kafka.aiokafka_private import AdminClient
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.inspector import members_of

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_ANSWER_WITHIN_S = 3.0


async def _wait(event: asyncio.Event, within_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(within_s):
            await event.wait()


class Members:
    def __init__(self, connection: Connection) -> None:
        self.urls: frozenset[str] = frozenset()  # as last seen
        self.is_current = False  # not while Kafka does not answer
        self._connection = connection
        self._admin: AdminClient | None = None
        self._turn = asyncio.Lock()
        self._is_asked, self._has_looked = asyncio.Event(), asyncio.Event()

    async def serve(self) -> None:
        try:
            while True:
                await _wait(self._is_asked, _LOOK_EVERY_S)
                self._is_asked.clear()
                await self.look()
                self._has_looked.set()
        finally:
            await self._close()

    async def refresh(self) -> None:
        """As `look`, but it does not wait long for brokers that are away."""
        self._has_looked.clear()
        self._is_asked.set()
        await _wait(self._has_looked, _LOOK_EVERY_S)

    async def look(self) -> None:
        async with self._turn:
            try:
                async with asyncio.timeout(_ANSWER_WITHIN_S):
                    urls = await self._describe()
            except (TimeoutError, KafkaError, OSError) as error:
                log.debug("cannot describe the group", exc_info=error)
                await self._close()
                urls = None
        self.is_current = urls is not None
        if urls is not None:
            self.urls = urls

    async def _describe(self) -> frozenset[str] | None:
        if self._admin is None:
            self._admin = AdminClient(**self._connection.options())
            await self._admin.start()
        members = await members_of(self._admin, self._connection.processors_group)
        return None if members is None else frozenset(member.url for member in members if member.url)

    async def _close(self) -> None:
        admin, self._admin = self._admin, None
        if admin is not None:
            with suppress(KafkaError):
                await admin.close()
