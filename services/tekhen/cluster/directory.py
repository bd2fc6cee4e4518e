"""Who owns which partition, as the processors' consumer group has it. Nodes outside the group can ask too."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiokafka.errors import KafkaError
from msgspec import DecodeError, Struct, json

from tekhen.log.kafka.aiokafka_private import AdminClient, assigned_partitions, member_user_data
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import Moved

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.25
_IDLE_LOOK_EVERY_S = 2.0
_ANSWER_WITHIN_S = 3.0


class _FaustMember(Struct):
    url: str


class Directory:
    """It looks at the group often only while some request depends on the answer."""

    def __init__(self, connection: Connection) -> None:
        self.urls: dict[int, str] = {}  # by partition
        self.is_current = False  # not during a rebalance, nor while Kafka does not answer
        self._connection = connection
        self._admin: AdminClient | None = None
        self._calls: dict[asyncio.Timeout, int] = {}
        self._is_needed = asyncio.Event()

    @asynccontextmanager
    async def owner_of(self, partition: int) -> AsyncIterator[str]:
        """Gives the owner's URL, and interrupts the block with `Moved` if the partition changes owner."""
        self._is_needed.set()
        if partition not in self.urls:
            raise Moved(f"partition {partition} has no owner", maybe_appended=False)
        interruption = asyncio.timeout(None)
        try:
            async with interruption:
                self._calls[interruption] = partition
                yield self.urls[partition]
        except TimeoutError:
            if not interruption.expired():
                raise
            raise Moved(f"partition {partition} changed hands", maybe_appended=True) from None
        finally:
            self._calls.pop(interruption, None)

    async def serve(self) -> None:
        try:
            while True:
                if not self._calls:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_IDLE_LOOK_EVERY_S):
                            await self._is_needed.wait()
                self._is_needed.clear()
                await self.look()
                await asyncio.sleep(_LOOK_EVERY_S)
        finally:
            await self._close()

    async def look(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                urls = await self._describe()
        except (TimeoutError, KafkaError, OSError) as error:
            log.debug("cannot describe the group", exc_info=error)
            await self._close()
            urls = None
        self.is_current = urls is not None
        if urls is not None:
            for call, partition in self._calls.items():
                if urls.get(partition) != self.urls.get(partition) and not call.expired():
                    call.reschedule(0)
            self.urls = urls

    async def _describe(self) -> dict[int, str] | None:
        """None during a rebalance, in which most partitions do not move."""
        if self._admin is None:
            self._admin = AdminClient(**self._connection.options())
            await self._admin.start()
        (answer,) = await self._admin.describe_consumer_groups([self._connection.processors_group])
        error_code, _, state, _, _, members, *_ = answer.groups[0]
        if error_code or state not in ("Stable", "Empty", "Dead"):
            return None
        submissions = self._connection.topic("submissions")
        urls: dict[int, str] = {}
        for *_, metadata, assignment in members:
            with suppress(ValueError, TypeError, DecodeError):  # a member that is no node
                member = member_user_data(metadata)
                url = json.decode(member, type=_FaustMember).url
                assigned = assigned_partitions(assignment)
                urls |= dict.fromkeys(assigned.get(submissions, ()), url.rstrip("/"))
        return urls

    async def _close(self) -> None:
        admin, self._admin = self._admin, None
        if admin is not None:
            with suppress(KafkaError):
                await admin.close()
