"""Names a source's record by its time and value, which a copy of the topic has too, under another offset."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiokafka import ConsumerRecord, TopicPartition

from tekhen.formats.control_records import SourceMark
from tekhen.log.kafka.aiokafka_private import OutsideConsumer
from tekhen.log.kafka.reading import FETCH_WAIT_MS


def _mark(record: ConsumerRecord) -> SourceMark:
    return SourceMark(record.offset, record.timestamp or 0, hashlib.sha256(record.value or b"").hexdigest())


async def _marks(
    consumer: OutsideConsumer, place: TopicPartition, offsets: range
) -> AsyncGenerator[SourceMark]:
    consumer.assign([place])
    consumer.seek(place, offsets.start)
    while await consumer.position(place) < offsets.stop:
        for record in (await consumer.getmany(place, timeout_ms=FETCH_WAIT_MS)).get(place, ()):
            if record.offset in offsets:
                yield _mark(record)


async def last_in(consumer: OutsideConsumer, place: TopicPartition, offsets: range) -> SourceMark | None:
    """Not every offset has a record: transactions and compaction leave gaps."""
    last, length = None, 2
    while offsets and last is None:
        async for mark in _marks(consumer, place, offsets[-length:]):
            last = mark
        offsets, length = offsets[:-length], 16 * length
    return last


async def find(
    consumer: OutsideConsumer, place: TopicPartition, offsets: range, wanted: SourceMark
) -> int | None:
    """Of equal records it gives the one at the mark's offset, or else the first, so none is skipped."""
    at_offset = range(wanted.offset, wanted.offset + 1)
    if wanted.offset in offsets and await last_in(consumer, place, at_offset) == wanted:
        return wanted.offset
    first = (await consumer.offsets_for_times({place: max(wanted.time_ms, 0)}))[place]
    if first is not None:
        async with aclosing(_marks(consumer, place, range(first.offset, offsets.stop))) as marks:
            async for mark in marks:
                if (mark.time_ms, mark.digest) == (wanted.time_ms, wanted.digest):
                    return mark.offset
    return None
