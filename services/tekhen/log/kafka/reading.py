"""Reads inbox partitions and the control topic beside the group, so that a rebalance pauses none of them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable
from dataclasses import dataclass, field

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError, TopicAuthorizationFailedError

from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.consumer import Consumer
from tekhen.log.protocol import Record, StorageError, Unavailable

# A partition that was busy while a fetch went out waits this long for the next one.
FETCH_WAIT_MS = 100
_BUFFER_BYTES = 4 << 20
_OFFSETS_WITHIN_S = 5.0
_PAUSE_AFTER_ERROR_S = 0.2


@dataclass
class _Subscription:
    next_offset: int
    buffered: list[Record] = field(default_factory=list)
    buffered_bytes: int = 0
    has_records: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, record: Record) -> None:
        if record.offset >= self.next_offset:
            self.next_offset = record.offset + 1
            self.buffered.append(record)
            self.buffered_bytes += len(record.payload)
            self.has_records.set()


class Reader:
    def __init__(self, connection: Connection) -> None:
        self.consumer = Consumer(
            **connection.options(),
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_wait_ms=FETCH_WAIT_MS,
        )
        self._subscriptions: dict[TopicPartition, _Subscription] = {}
        self._has_subscriptions = asyncio.Event()

    async def read(self, place: TopicPartition, offset: int) -> AsyncGenerator[list[Record]]:
        subscription = self._subscriptions[place] = _Subscription(offset)
        self._reassign()
        try:
            while True:
                await subscription.has_records.wait()
                subscription.has_records.clear()
                records, subscription.buffered = subscription.buffered, []
                if subscription.buffered_bytes >= _BUFFER_BYTES:
                    self.consumer.resume(place)
                subscription.buffered_bytes = 0
                yield records
        finally:
            if self._subscriptions.get(place) is subscription:
                del self._subscriptions[place]
                self._reassign()

    def _reassign(self) -> None:
        """An assignment forgets every position."""
        self.consumer.assign(list(self._subscriptions))
        for place, subscription in self._subscriptions.items():
            self.consumer.seek(place, subscription.next_offset)
        self._has_subscriptions.set()

    async def serve(self) -> None:
        await self._has_subscriptions.wait()
        while True:
            try:
                fetched = await self.consumer.getmany(timeout_ms=10_000)
            except OffsetOutOfRangeError as error:
                raise lost_records(error.args[0]) from None
            except TopicAuthorizationFailedError as error:
                raise StorageError(f"this node may not read a topic that it needs: {error}") from None
            except KafkaError:
                await asyncio.sleep(_PAUSE_AFTER_ERROR_S)
                continue
            for place, messages in fetched.items():
                if subscription := self._subscriptions.get(place):
                    for message in messages:
                        subscription.add(Record(message.offset, message.timestamp, message.value or b""))
                    if subscription.buffered_bytes >= _BUFFER_BYTES:
                        self.consumer.pause(place)


def lost_records(places: Iterable[TopicPartition]) -> StorageError:
    names = ", ".join(f"partition {place.partition} of {place.topic}" for place in sorted(places))
    return StorageError(
        f"records are missing from {names}: the topic was deleted, truncated or recreated. "
        "It holds the only copy of the executions' history, so restore it before starting a node"
    )


class Ends:
    """End offsets. Callers share requests, on a connection of their own that no fetch holds up."""

    def __init__(self, connection: Connection) -> None:
        self.consumer = Consumer(**connection.options(), enable_auto_commit=False)
        self._asked: list[tuple[TopicPartition, asyncio.Future[int | None]]] = []
        self._has_questions = asyncio.Event()

    async def of(self, place: TopicPartition) -> int:
        answer: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._asked.append((place, answer))
        self._has_questions.set()
        end = await answer
        if end is None:
            raise Unavailable("Kafka does not answer")
        return end

    async def serve(self) -> None:
        while True:
            await self._has_questions.wait()
            self._has_questions.clear()
            asked, self._asked = self._asked, []
            try:
                ends = await _answered(self.consumer.end_offsets(list({place for place, _ in asked})))
            except Unavailable:
                # Those who asked meanwhile would otherwise wait twice as long for the same answer.
                ends, asked, self._asked = {}, asked + self._asked, []
            for place, answer in asked:
                if not answer.done():
                    answer.set_result(ends.get(place))

    async def require_whole(self, places: list[TopicPartition]) -> None:
        beginnings = await _answered(self.consumer.beginning_offsets(places))
        if truncated := [place for place, first in beginnings.items() if first]:
            raise lost_records(truncated)

    async def any_written(self, places: list[TopicPartition]) -> bool:
        return any((await _answered(self.consumer.end_offsets(places))).values())


async def _answered(offsets: Awaitable[dict[TopicPartition, int]]) -> dict[TopicPartition, int]:
    try:
        async with asyncio.timeout(_OFFSETS_WITHIN_S):
            return await offsets
    except (TimeoutError, KafkaError):
        raise Unavailable("Kafka does not answer") from None
