"""Reads an existing topic in a consumer group of its own, so that it has no say in who owns a partition."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError

from tekhen.core.public_records import Incoming
from tekhen.deployment.settings import Source
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.consumer import Consumer
from tekhen.log.kafka.reading import FETCH_WAIT_MS
from tekhen.log.protocol import StorageError, Unavailable

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 256
_PAUSE_S = 0.2


class SourceReader:
    def __init__(self, connection: Connection, source: Source, session_timeout_ms: int) -> None:
        self._topic = source.topic
        function = hashlib.sha256(source.ffqn.encode()).hexdigest()[:8]
        self.group = f"{connection.app}.sources.{source.topic}.{function}"
        self._options = connection.options() | {
            "isolation_level": "read_committed",
            "fetch_max_wait_ms": FETCH_WAIT_MS,
            "enable_auto_commit": False,
        }
        self._session_timeout_ms = session_timeout_ms

    async def ends(self) -> dict[int, int]:
        """By partition. Raises StorageError if the topic is missing."""
        try:
            async with Consumer(**self._options) as consumer:
                metadata = await consumer._client.fetch_all_metadata()
                numbers = metadata.partitions_for_topic(self._topic)
                if not numbers:
                    raise StorageError(
                        f"the source topic {self._topic} does not exist, or this node may not read it"
                    )
                ends = await consumer.end_offsets([TopicPartition(self._topic, number) for number in numbers])
        except KafkaError as error:
            raise Unavailable(f"cannot look at {self._topic}: {error}") from error
        return {place.partition: end for place, end in ends.items()}

    async def serve(
        self, first_offsets: Mapping[int, int], handle: Callable[[Incoming], Awaitable[None]]
    ) -> None:
        """Commits only what `handle` has returned for. Records before `first_offsets` are passed over."""
        consumer = Consumer(
            self._topic,
            **self._options,
            group_id=self.group,
            auto_offset_reset="earliest",
            session_timeout_ms=self._session_timeout_ms,
            heartbeat_interval_ms=500,
            metadata_max_age_ms=30_000,
        )
        try:
            await consumer.start()
            while True:
                try:
                    fetched = await consumer.getmany(timeout_ms=10_000, max_records=_RECORDS_AT_ONCE)
                except (GroupAuthorizationFailedError, TopicAuthorizationFailedError):
                    raise
                except KafkaError as error:
                    log.debug("reading %s failed", self._topic, exc_info=error)
                    await asyncio.sleep(_PAUSE_S)
                    continue
                wanted = [
                    Incoming(each.topic, each.partition, each.offset, each.timestamp, each.value)
                    for messages in fetched.values()
                    for each in messages
                    if each.offset >= first_offsets.get(each.partition, 0)
                ]
                await asyncio.gather(*map(handle, wanted))
                # After a rebalance this fails, and the records come again.
                with suppress(KafkaError):
                    for place in fetched.keys() & consumer.assignment():
                        if await consumer.position(place) < first_offsets.get(place.partition, 0):
                            consumer.seek(place, first_offsets[place.partition])
                    if fetched:
                        await consumer.commit(
                            {place: last.offset + 1 for place, [*_, last] in fetched.items()}
                        )
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError):
            raise StorageError(f"this node may not read {self._topic} in the group {self.group}") from None
        finally:
            await consumer.stop()
