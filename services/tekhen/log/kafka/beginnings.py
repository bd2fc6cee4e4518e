"""Reads how inbox partitions begin, on a connection of its own, since the `Reader` may be following them."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError, TopicAuthorizationFailedError
from msgspec import DecodeError

from tekhen.formats import envelopes
from tekhen.formats.events import Activated, Event
from tekhen.log.kafka.aiokafka_private import Consumer
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import StorageError, Unavailable

_ANSWER_WITHIN_S = 10.0
_FETCH_BYTES = 64 << 10  # Brokers exceed it for a larger batch.
_FETCH_WAIT_MS = 10


class Beginning(NamedTuple):
    time_ms: int  # of the first record
    event: Event | None  # the first record's, if it can be read
    activated: Activated | None = None  # the first of its kind, if it was sought


async def read_beginnings(
    connection: Connection, ends: Mapping[TopicPartition, int], seek_activation: Collection[int]
) -> dict[int, Beginning]:
    """By partition, for those that have records. Those in `seek_activation` are read up to one."""
    unread = {place for place, end in ends.items() if end}
    found: dict[int, Beginning] = {}
    if not unread:
        return found
    consumer = Consumer(
        **connection.options(),
        enable_auto_commit=False,
        auto_offset_reset="none",
        max_partition_fetch_bytes=_FETCH_BYTES,
        fetch_max_wait_ms=_FETCH_WAIT_MS,
    )
    try:
        async with asyncio.timeout(_ANSWER_WITHIN_S):
            await consumer.start()
        consumer.assign(list(unread))
        for place in unread:
            consumer.seek(place, 0)
        while unread:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                message = await consumer.getone()
            place, event = TopicPartition(message.topic, message.partition), _event_of(message.value)
            beginning = found.setdefault(place.partition, Beginning(message.timestamp, event))
            if isinstance(event, Activated):
                found[place.partition] = beginning._replace(activated=event)
            elif place.partition in seek_activation and message.offset + 1 < ends[place]:
                continue
            unread.remove(place)
            consumer.pause(place)
    except OffsetOutOfRangeError:
        raise Unavailable("the inbox no longer begins where it did") from None
    except TopicAuthorizationFailedError as error:
        raise StorageError(f"this node may not read a topic that it needs: {error}") from None
    except (TimeoutError, KafkaError):
        raise Unavailable("Kafka does not answer") from None
    finally:
        await consumer.stop()
    return found


def _event_of(payload: bytes | None) -> Event | None:
    with suppress(DecodeError):  # The fold reports it.
        return envelopes.decode(payload or b"").event
    return None
