"""Producing records with a deadline, through a producer that is replaced after any error."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import (
    KafkaError,
    MessageSizeTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.structs import RecordMetadata

from tekhen.log.kafka.aiokafka_private import Producer
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import StorageError, Unavailable

log = logging.getLogger(__name__)

# aiokafka retries an absent broker for ever.
_DEADLINE_S = 7.0
_CLOSE_WITHIN_S = 0.5
_BATCH_OVERHEAD_BYTES = 100
_BYTES_PER_ADDED_BYTE = 100  # Snappy makes a value longer if it cannot compress it.


class Outgoing(NamedTuple):
    value: bytes
    partition: int | None = None  # None: by key
    key: bytes | None = None


class Sender:
    def __init__(
        self, connection: Connection, max_record_bytes: int, *, durable: bool = True, compresses: bool = False
    ) -> None:
        self._options: dict[str, Any] = connection.options() | {
            "acks": "all" if durable else 1,
            "enable_idempotence": durable,
            "max_request_size": max_record_bytes,
            "max_batch_size": 256 << 10,
            # With zstd, one fetch of a megabyte could unpack to gigabytes. With this it is at most 22 MB.
            "compression_type": "snappy" if compresses else None,
        }
        self.retries = 0  # how often a batch has been sent again
        self._producer: Producer | None = None
        self._starting = asyncio.Lock()
        self._stopping: dict[Producer, asyncio.Task[None]] = {}

    def require_fitting(self, topic: str, value: bytes) -> None:
        growth = len(value) // _BYTES_PER_ADDED_BYTE if self._options["compression_type"] else 0
        if len(value) + growth + _BATCH_OVERHEAD_BYTES > self._options["max_request_size"]:
            raise _explained(MessageSizeTooLargeError(), topic)

    async def send(self, topic: str, records: Sequence[Outgoing]) -> list[RecordMetadata]:
        """Sends in order, and returns once all are acknowledged."""
        producer, acks = None, []
        try:
            async with asyncio.timeout(_DEADLINE_S):
                producer = self._producer or await self._start()
                numbers = sorted(await producer.partitions_for(topic))
                places: dict[int | bytes | None, TopicPartition] = {}
                for value, partition, key in records:
                    choice = key if partition is None else partition
                    if choice not in places:
                        places[choice] = TopicPartition(topic, _choose(numbers, partition, key))
                    acks.append(await producer.enqueue(places[choice], key, value, _DEADLINE_S))
                return [await ack for ack in acks]
        except TimeoutError:
            # It would keep the records, and every repeat of them, until the brokers are back.
            self._discard(producer)
            raise Unavailable("Kafka did not acknowledge in time") from None
        except KafkaError as error:
            # After one refused batch, the next would fail on its sequence number.
            self._discard(producer)
            raise _explained(error, topic) from error
        finally:
            for ack in acks:
                if not ack.cancel() and not ack.cancelled():
                    ack.exception()

    async def _start(self) -> Producer:
        async with self._starting:
            if self._producer is None:
                producer = Producer(**self._options)
                try:
                    await producer.start()
                except BaseException:
                    self._discard(producer)
                    raise
                producer.call_on_retry(self._count_retry)
                self._producer = producer
            return self._producer

    def _count_retry(self) -> None:
        self.retries += 1

    def _discard(self, producer: Producer | None) -> None:
        if producer is None or producer.is_closed:
            return
        if producer is self._producer:
            self._producer = None
        if producer not in self._stopping:
            self._stopping[producer] = asyncio.create_task(producer.stop_within(_CLOSE_WITHIN_S))
            self._stopping[producer].add_done_callback(lambda _: self._stopping.pop(producer))

    async def close(self) -> None:
        self._discard(self._producer)
        if self._stopping:
            await asyncio.wait(self._stopping.values(), timeout=_CLOSE_WITHIN_S)


def _choose(numbers: list[int], partition: int | None, key: bytes | None) -> int:
    if not numbers or (partition is not None and partition not in numbers):
        raise UnknownTopicOrPartitionError
    return int(DefaultPartitioner()(key, numbers, numbers)) if partition is None else partition


def _explained(error: Exception, topic: str) -> Exception:
    if isinstance(error, MessageSizeTooLargeError):
        return StorageError(f"a record is too large for the topic {topic}: raise its max.message.bytes")
    if isinstance(error, TopicAuthorizationFailedError):
        return StorageError(f"this node may not write to the topic {topic}: see `tekhen topics show`")
    log.debug("a send to %s failed", topic, exc_info=error)
    return Unavailable(f"Kafka did not accept the record ({type(error).__name__})")
