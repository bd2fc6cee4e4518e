"""Where partitions begin and end."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from tekhen.log.inspection import Span
from tekhen.log.kafka.aiokafka_private import Consumer
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import Unavailable

T = TypeVar("T")

_OFFSETS_WITHIN_S = 5.0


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

    async def firsts(self, places: list[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await _answered(self.consumer.beginning_offsets(places)))

    async def spans(self, places: list[TopicPartition]) -> dict[TopicPartition, Span]:
        firsts, ends = await self.firsts(places), await self.of_all(places)
        return {place: Span(firsts[place], ends[place]) for place in places}

    async def of_all(self, places: list[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await _answered(self.consumer.end_offsets(places)))

    async def oldest(self, places: list[TopicPartition]) -> dict[TopicPartition, object]:
        """For each, a value that changes with its first record. Brokers differ in the time that it names."""
        return dict(await _answered(self.consumer.offsets_for_times(dict.fromkeys(places, 0))))


async def _answered(offsets: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(_OFFSETS_WITHIN_S):
            return await offsets
    except (TimeoutError, KafkaError):
        raise Unavailable("Kafka does not answer") from None
