"""Offers on the `activities` topic, read by the workers' consumer group.

The group takes seconds to notice a lost worker, and reads nothing while it waits for one to rejoin. So offers
go only to partitions whose worker is heard. While there is none, they also go to a worker directly.
One for a partition that this node reads itself skips the topic.
"""

import asyncio
import itertools
import logging
import zlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError
from msgspec import DecodeError, json

from tekhen.log.kafka.aiokafka_private import Consumer
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.reading import FETCH_WAIT_MS
from tekhen.log.kafka.sending import Outgoing, Sender
from tekhen.log.local_offers import LocalOffers
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.offers import Offer
from tekhen.scheduling.cancelling import cancel_once

log = logging.getLogger(__name__)

# A worker reads ahead so that functions can take turns. Whatever it drops is offered again.
_READ_AHEAD = 10_000
_PAUSE_S = 0.2
_DIRECT_AT_ONCE = 256
_decode = json.Decoder(Offer).decode


class _Assignment(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self) -> None:
        self.partitions: tuple[int, ...] = ()

    def on_partitions_revoked(self, _revoked: object) -> None:
        self.partitions = ()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self.partitions = tuple(sorted(place.partition for place in assigned))


class TopicOffers:
    def __init__(self, connection: Connection, partitions: int, session_timeout_ms: int) -> None:
        self._connection = connection
        self._topic = connection.topic("activities")
        self._session_timeout_ms = session_timeout_ms
        self._partitions = partitions
        self.losses = 0
        self._turns = itertools.count()
        self._read: Sequence[int] = ()  # the partitions whose worker is heard
        self._hears_workers = False
        self._undeliverable: dict[str, Offer] = {}  # by id
        self._assignment: _Assignment | None = None
        self._unsent: dict[str, Outgoing] = {}  # by id
        self._has_unsent = asyncio.Event()
        self._received = LocalOffers()
        self._receiving: asyncio.Task[object] | None = None

    def put(self, offer: Offer, *, repeat: int = 0) -> None:
        # Each offer's repeats take turns of their own, so none keeps missing the worker that can start it.
        turn = zlib.crc32(offer.id.encode()) + repeat if repeat else next(self._turns)
        partitions = self._read or range(self._partitions)
        partition = partitions[turn % len(partitions)]
        if self._read and partition in (self.own_partitions or ()):
            self.receive(offer)
            return
        self._unsent[offer.id] = Outgoing(json.encode(offer), partition)
        self._has_unsent.set()
        if not self._read and self._assignment is not None:
            self.receive(offer)
        elif not self._read and self._hears_workers and len(self._undeliverable) < _READ_AHEAD:
            self._undeliverable[offer.id] = offer

    @property
    def own_partitions(self) -> tuple[int, ...] | None:
        """Those that this node reads. None unless it takes offers."""
        return self._assignment and self._assignment.partitions

    def follow_workers(self, partitions_by_worker: Sequence[Collection[int]]) -> None:
        read = {number for each in partitions_by_worker for number in each if number < self._partitions}
        self.losses += not read.issuperset(self._read)
        self._read, self._hears_workers = sorted(read), bool(partitions_by_worker)
        if read or not self._hears_workers:
            self._undeliverable.clear()

    def take_undeliverable(self) -> tuple[Offer, ...]:
        return tuple(
            map(self._undeliverable.pop, list(itertools.islice(self._undeliverable, _DIRECT_AT_ONCE)))
        )

    def receive(self, offer: Offer) -> None:
        if len(self._received) < _READ_AHEAD:
            self._received.put(offer)

    async def take(self) -> Offer:
        return await self._received.take()

    def leave(self) -> None:
        self._assignment = None
        if self._receiving is not None:
            cancel_once(self._receiving)

    async def serve_sending(self, restore_topic: Callable[[], Awaitable[None]]) -> None:
        sender = Sender(self._connection, 1 << 20, durable=False)
        try:
            while True:
                await self._has_unsent.wait()
                self._has_unsent.clear()
                offers, self._unsent = list(self._unsent.values()), {}
                try:
                    await sender.send(self._topic, offers)
                except Unavailable:
                    await sender.close()
                    with suppress(Unavailable):
                        await restore_topic()
        finally:
            await sender.close()

    async def serve_receiving(self) -> None:
        """Run it as a task of its own, which `leave` cancels."""
        self._receiving = asyncio.current_task()
        self._assignment = _Assignment()
        consumer = Consumer(
            **self._connection.options(),
            group_id=self._connection.workers_group,
            client_id=self._connection.member_name,
            auto_offset_reset="earliest",
            auto_commit_interval_ms=1000,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            session_timeout_ms=self._session_timeout_ms,
            heartbeat_interval_ms=500,
            metadata_max_age_ms=5000,  # so that a recreated topic is found again
        )
        consumer.subscribe([self._topic], listener=self._assignment)
        try:
            await consumer.start()
            while True:
                await self._receive(consumer)
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError) as error:
            raise StorageError(f"this worker may not read {self._topic} in its group: {error}") from None
        finally:
            await consumer.stop()

    async def _receive(self, consumer: Consumer) -> None:
        try:
            fetched = await consumer.getmany(timeout_ms=10_000)
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError):
            raise
        except KafkaError as error:
            log.debug("reading %s failed", self._topic, exc_info=error)
            await asyncio.sleep(_PAUSE_S)
            return
        for message in itertools.chain.from_iterable(fetched.values()):
            if not message.value:  # An erasure has closed a segment with it.
                continue
            try:
                offer = _decode(message.value)
            except (DecodeError, UnicodeDecodeError):
                log.warning("offset %d of %s is not an offer; skipping it", message.offset, self._topic)
                continue
            self.receive(offer)
