"""Reads an existing topic in a consumer group of its own, so that it does not affect who owns a partition."""

import asyncio
import hashlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import (
    CorruptRecordException,
    GroupAuthorizationFailedError,
    KafkaError,
    TopicAuthorizationFailedError,
)
from msgspec.structs import replace

from tekhen.cluster import source_marks
from tekhen.cluster.commits import CommittingConsumer, Progress
from tekhen.config.settings import Source
from tekhen.formats.control_records import SourceMark, SourceStarted
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.aiokafka_private import Consumer, OutsideConsumer
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.reading import FETCH_WAIT_MS
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.public_records import Incoming
from tekhen.protocol.retry import until_answered
from tekhen.scheduling.cancelling import gather

log = logging.getLogger(__name__)

Handler = Callable[[Incoming], Awaitable[None]]

_RECORDS_AT_ONCE = 256
_PAUSE_S = 0.2
_IDLE_MS = 2000
_DENIED = (GroupAuthorizationFailedError, TopicAuthorizationFailedError)


def group_prefix(app: str) -> str:
    return f"{app}.sources."


def _options(connection: Connection) -> dict[str, Any]:
    return connection.options() | {"isolation_level": "read_committed", "fetch_max_wait_ms": FETCH_WAIT_MS}


class SourceTopic:
    """Looks at the topic that a source's group reads."""

    def __init__(self, connection: Connection, group: str) -> None:
        self.name = group.removeprefix(group_prefix(connection.app)).rpartition(".")[0]
        self.group = group
        self._options = _options(connection)

    async def bounds(self) -> tuple[dict[int, int], dict[int, int]]:
        """Where each partition begins and ends. Raises StorageError if the topic is missing."""
        try:
            async with Consumer(**self._options) as consumer:
                numbers = await consumer.existing_partitions(self.name)
                if not numbers:
                    raise StorageError(
                        f"the source topic {self.name} does not exist, or this node may not read it"
                    )
                places = [TopicPartition(self.name, number) for number in numbers]
                beginnings = await consumer.beginning_offsets(places)
                ends = await consumer.end_offsets(places)
        except KafkaError as error:
            raise Unavailable(f"cannot look at {self.name}: {error}") from error
        return _by_number(beginnings), _by_number(ends)

    async def start_at(self, ends: dict[int, int]) -> SourceStarted:
        oldest = {number: (end, 0) for number, end in ends.items() if end}
        unread = {TopicPartition(self.name, number) for number in oldest}
        async with self._consumer() as consumer:
            consumer.assign(list(unread))
            while unread:
                fetched = await consumer.getmany(*unread, timeout_ms=FETCH_WAIT_MS)
                for place in list(unread):
                    if place in fetched:
                        oldest[place.partition] = _identity(fetched[place][0])
                    # Its records may all be aborted or expired.
                    if place in fetched or await consumer.position(place) >= ends[place.partition]:
                        unread.remove(place)
                        consumer.pause(place)
        return SourceStarted(FORMAT, self.group, ends, oldest)

    async def last_records(self, offsets: Mapping[int, range]) -> dict[int, SourceMark]:
        """By partition, for those that have any there."""
        async with self._consumer() as consumer:
            return {
                number: mark
                for number, each in offsets.items()
                if (mark := await source_marks.last_in(consumer, TopicPartition(self.name, number), each))
            }

    async def located(self, start: SourceStarted) -> SourceStarted:
        """With the offsets that this topic has for what a former app read last."""
        beginnings, ends = await self.bounds()
        places = [TopicPartition(self.name, number) for number in start.last_read if ends.get(number)]
        async with self._consumer(group_id=self.group, enable_auto_commit=False) as consumer:
            commits = await consumer.commits_of(places) if places else {}
        first_offsets, oldest = dict(start.first_offsets), dict(start.oldest_records)
        async with self._consumer() as consumer:
            for place in sorted(set(places) - commits.keys()):
                number = place.partition
                offsets, mark = range(beginnings[number], ends[number]), start.last_read[number]
                if (found := await source_marks.find(consumer, place, offsets, mark)) is not None:
                    first_offsets[number] = found + 1
                    oldest.pop(number, None)
                elif mark.offset >= offsets.start:
                    message = "Partition %d of %s lacks the record that was read last before the backup"
                    log.warning(message, number, self.name)
        return replace(start, first_offsets=first_offsets, oldest_records=oldest)

    @asynccontextmanager
    async def _consumer(self, **options: Any) -> AsyncIterator[OutsideConsumer]:
        try:
            async with OutsideConsumer(**self._options, **options, auto_offset_reset="earliest") as consumer:
                yield consumer
        except _DENIED:
            raise _denied(self.name, self.group) from None
        except KafkaError as error:
            raise Unavailable(f"cannot read {self.name}: {error}") from error


class SourceReader:
    def __init__(self, connection: Connection, source: Source, session_timeout_ms: int) -> None:
        self._ffqn = source.ffqn
        self._skips_old = source.start == "latest"
        function = hashlib.sha256(source.ffqn.encode()).hexdigest()[:8]
        self.group = f"{group_prefix(connection.app)}{source.topic}.{function}"
        self.topic = SourceTopic(connection, self.group)
        self._options = _options(connection)
        self._session_timeout_ms = session_timeout_ms

    async def serve(self, start: SourceStarted, handle: Handler, expired: Counter[str]) -> None:
        """Commits only what `handle` has returned for. Without a commit, it begins at `start`."""
        if start.last_read:
            start = await until_answered(partial(self.topic.located, start))
        progress = Progress(expired, dict(start.first_offsets))
        first_offsets = progress.first_offsets if self._skips_old or start.by_backup else {}
        consumer = CommittingConsumer(
            self.topic.name,
            progress=progress,
            **self._options,
            group_id=self.group,
            session_timeout_ms=self._session_timeout_ms,
            heartbeat_interval_ms=500,
            metadata_max_age_ms=30_000,
            max_poll_interval_ms=2**31 - 1,  # Ingress waits for as long as the backlog is full.
        )

        def handle_own(incoming: Incoming) -> Awaitable[None]:
            return handle(incoming._replace(ffqn=self._ffqn))

        try:
            await consumer.start()
            while True:
                try:
                    await _take_some(consumer, first_offsets, start.oldest_records, handle_own)
                except _DENIED:
                    raise
                except CorruptRecordException as error:  # Other partitions' records were dropped with it.
                    raise StorageError(
                        f"the source topic {self.topic.name} has a damaged record ({error}). Make a replica "
                        "with a good copy the leader, or move the group's offset past it"
                    ) from None
                except KafkaError as error:
                    log.debug("reading %s failed", self.topic.name, exc_info=error)
                    await asyncio.sleep(_PAUSE_S)
        except _DENIED:
            raise _denied(self.topic.name, self.group) from None
        finally:
            await consumer.stop()


def _denied(topic: str, group: str) -> StorageError:
    return StorageError(
        f"this node may not read {topic} in the group {group}."
        " Grant the ACLs that `tekhen topics show` lists for the role source"
    )


def _by_number(offsets: Mapping[TopicPartition, int]) -> dict[int, int]:
    return {place.partition: offset for place, offset in offsets.items()}


def _identity(record: ConsumerRecord) -> tuple[int, int]:
    return record.offset, record.timestamp or 0


async def _take_some(
    consumer: CommittingConsumer,
    first_offsets: dict[int, int],
    oldest: Mapping[int, tuple[int, int]],
    handle: Handler,
) -> None:
    fetched = await consumer.getmany(timeout_ms=_IDLE_MS, max_records=_RECORDS_AT_ONCE)
    for place, (first, *_) in fetched.items():
        # Expiry and compaction only ever move the oldest record on.
        known = oldest.get(place.partition)
        is_another = known is not None and first.offset <= known[0] and _identity(first) != known
        if is_another or consumer.highwater(place) < first_offsets.get(place.partition, 0):
            first_offsets.pop(place.partition, None)  # It has been recreated, so all that it holds is new.
    starts = {place: first_offsets.get(place.partition, 0) for place in fetched}
    early = [place for place, start in starts.items() if fetched[place][0].offset < start]
    try:
        too_old = [place for place in early if await consumer.committed(place) is None]
    except KafkaError:
        for place in fetched.keys() & consumer.assignment():
            consumer.seek(place, fetched[place][0].offset)
        raise
    for place in too_old:
        del fetched[place]
        if place in consumer.assignment():
            consumer.seek(place, starts[place])
    await gather(*(handle(_incoming(each)) for records in fetched.values() for each in records))
    # A position is also past the markers of transactions, which would pass for unread records on expiry.
    for place, position in consumer.positions().items():
        if place in fetched or position >= first_offsets.get(place.partition, 0):
            consumer.progress.handled_ends[place] = position


def _incoming(record: ConsumerRecord) -> Incoming:
    """Kafka's oldest format has no time."""
    place = record.topic, record.partition, record.offset
    return Incoming(*place, record.timestamp or 0, record.value, record.key, tuple(record.headers))
