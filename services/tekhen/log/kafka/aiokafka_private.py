"""Every use of aiokafka's private and undocumented parts. Check this file when its version changes."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, cast

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, conn
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer import consumer, fetcher
from aiokafka.errors import for_code
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record import default_records, memory_records
from aiokafka.record.util import decode_varint

_STOP_WITHIN_S = 1.5
_LOG_APPEND_TIME = 1
_IDLE_AFTER_S, _IDLE_FETCH_WAIT_MS = 0.5, 500

_reads_outside = ContextVar("reads_outside", default=False)


async def probe_broker(host: str, port: int, **options: Any) -> None:
    """Raises the reason why it does not answer, which aiokafka's clients only log."""
    link = await conn.create_conn(host, port, **options)
    try:
        await link.send(MetadataRequest([]))
    finally:
        link.close()


async def _close(client: AIOKafkaClient | AIOKafkaAdminClient) -> None:
    """In a task of its own, since `close` swallows a cancellation of the task that calls it.

    It also raises one of its own, if an earlier `close` was cancelled while it waited for a connection.
    """
    closing = asyncio.ensure_future(client.close())
    await asyncio.wait([closing])
    if not closing.cancelled():
        closing.result()


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    async def close(self) -> None:
        await _close(super())

    async def metadata(self, topics: list[str]) -> Any:
        """`describe_topics` would have a broker with auto-creation make them, with unsafe settings."""
        request = MetadataRequest(topics, allow_auto_topic_creation=False)
        return (await self._send_request(request)).to_object()

    @property
    def knows_controller(self) -> bool:
        return self._client.cluster.controller is not None

    async def refresh_metadata(self) -> None:
        await self._client.force_metadata_update()


class Ack(NamedTuple):
    """A broker's answer to a batch."""

    first_offset: int
    time_ms: int | None  # the append time, if it is known


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    _closed: bool

    @property
    def is_closed(self) -> bool:
        return self._closed

    async def start(self) -> None:
        """If its sender dies, aiokafka also fails the open transaction, and raises since there is none."""
        await super().start()
        self._sender.sender_task.remove_done_callback(self._sender._fail_all)
        self._sender.sender_task.add_done_callback(self._fail_batches)

    def _fail_batches(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._message_accumulator.fail_all(error)

    @property
    def has_failed(self) -> bool:
        return self._message_accumulator._exception is not None

    def extend_batch(self, place: TopicPartition, key: bytes | None, value: bytes) -> bool:
        """Adds a record to the partition's last batch. False if that is full or has been sent."""
        waiting = self._message_accumulator._batches.get(place)
        return bool(waiting) and waiting[-1]._builder.append(timestamp=None, key=key, value=value) is not None

    def begin_batch(
        self,
        place: TopicPartition,
        key: bytes | None,
        value: bytes,
        on_done: Callable[[Ack | Exception], None],
    ) -> None:
        """Unlike `send`, it makes no future for each record, and never waits for an earlier batch to go."""
        builder = self._message_accumulator.create_builder()
        builder.append(timestamp=None, key=key, value=value)
        batch = self._message_accumulator._append_batch(builder, place)
        batch.future.add_done_callback(partial(_report, batch, on_done))

    async def stop_within(self, flush_s: float) -> None:
        """`stop` flushes, which never ends without a broker. Nothing that is dropped was acknowledged."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(flush_s):
                    await self.flush()
            if (sending := self._sender.sender_task) is not None:
                sending.cancel()
                await asyncio.wait([sending])  # Its last requests need the client until they have failed.
        finally:
            self._closed = True
            await _close(self.client)


def _report(batch: Any, on_done: Callable[[Ack | Exception], None], done: asyncio.Future[Any]) -> None:
    if error := done.exception():
        batch._drain_waiter.exception()  # Nobody waits for it, so asyncio would log it as stray.
        on_done(cast("Exception", error))
        return
    answer = done.result()
    # For a batch that was sent twice, a broker need not name the time of the copy that it kept.
    has_time = answer.timestamp_type == _LOG_APPEND_TIME and batch.retry_count == 1
    on_done(Ack(answer.offset, answer.timestamp if has_time else None))


def _lengthen_idle_fetches(fetching: Any) -> None:
    """A broker answers as soon as it has a record, so an idle consumer can ask less often.

    A busy one cannot: a fetch leaves out the partitions that have unread records, and they wait for its end.
    """
    fetch, busy_wait_ms = fetching._proc_fetch_request, fetching._fetch_max_wait_ms
    busy_s = time.monotonic()

    async def fetch_and_set_wait(assignment: Any, node_id: int, request: Any) -> bool:
        nonlocal busy_s
        has_news: bool = await fetch(assignment, node_id, request)
        if has_news or fetching._records or not assignment.active:
            busy_s = time.monotonic()
        is_idle = time.monotonic() - busy_s > _IDLE_AFTER_S
        fetching._fetch_max_wait_ms = _IDLE_FETCH_WAIT_MS if is_idle else busy_wait_ms
        return has_news

    fetching._proc_fetch_request = fetch_and_set_wait


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """Its `stop` ends also when no broker answers."""

    async def start(self) -> None:
        await super().start()
        if self._group_id is not None:
            _lengthen_idle_fetches(self._fetcher)

    async def stop(self) -> None:
        """aiokafka's own waits to leave the group, and lets the cancellation of a retrying fetch escape."""
        stopping = asyncio.ensure_future(super().stop())
        await asyncio.wait([stopping], timeout=_STOP_WITHIN_S)
        if stopping.cancel() or stopping.cancelled() or stopping.exception():
            await _close(self._client)

    @property
    def group_id(self) -> str:
        return str(self._group_id)

    def positions(self) -> dict[TopicPartition, int]:
        """Unlike `position`, it leaves out those that are not known yet instead of waiting."""
        states = {
            place: self._subscription.subscription.assignment.state_value(place)
            for place in self.assignment()
        }
        return {place: state.position for place, state in states.items() if state.has_valid_position}

    async def commits_of(self, places: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """`committed` overlooks an error of the whole group, and takes that for having no commits."""
        asked: dict[str, list[int]] = {}
        for place in places:
            asked.setdefault(place.topic, []).append(place.partition)
        await self._coordinator.ensure_coordinator_known()
        answer = await self._coordinator._send_req(OffsetFetchRequest(self._group_id, list(asked.items())))
        rows = [(topic, *row) for topic, partitions in answer.topics for row in partitions]
        if code := getattr(answer, "error_code", 0) or next((row[-1] for row in rows if row[-1]), 0):
            raise for_code(code)()
        return {TopicPartition(topic, number): offset for topic, number, offset, *_ in rows if offset >= 0}

    async def existing_partitions(self, topic: str) -> set[int]:
        """Asks for every topic, since asking for one by name could have a broker create it."""
        return (await self._client.fetch_all_metadata()).partitions_for_topic(topic) or set()


class OutsideConsumer(Consumer):
    """For what outside producers write. In a header's name, it replaces what is not UTF-8.

    Brokers take any bytes as a header's name. aiokafka raises on one that is not UTF-8, and stays there.
    """

    async def start(self) -> None:
        """Its fetching task is made here, and inherits the context."""
        token = _reads_outside.set(True)
        try:
            await super().start()
        finally:
            _reads_outside.reset(token)


class _Batch(default_records._DefaultRecordBatchPy):  # type: ignore[misc]
    _pos: int

    def _read_msg(self) -> Any:
        length, start = decode_varint(self._buffer, self._pos)
        time_delta, position = decode_varint(self._buffer, start + 1)  # after the attributes
        offset_delta, position = decode_varint(self._buffer, position)
        key, position = self._bytes_at(position)
        value, position = self._bytes_at(position)
        count, position = decode_varint(self._buffer, position)
        headers = []
        for _ in range(count):
            name, position = self._bytes_at(position)
            content, position = self._bytes_at(position)
            headers.append(((name or b"").decode(errors="replace"), content))
        self._pos = start + length
        is_brokers_time = self.timestamp_type == self.LOG_APPEND_TIME
        time_ms = self.max_timestamp if is_brokers_time else self.first_timestamp + time_delta
        return default_records._DefaultRecordPy(
            self.base_offset + offset_delta, time_ms, self.timestamp_type, key, value, headers
        )

    def _bytes_at(self, position: int) -> tuple[bytes | None, int]:
        length, start = decode_varint(self._buffer, position)
        return (None, start) if length < 0 else (bytes(self._buffer[start : start + length]), start + length)


class _Batches(memory_records._MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        content = self._next_slice
        if content is not None and content[self.MAGIC_OFFSET] >= 2:  # Older formats have no headers.
            self._cache_next()
            return _Batch(content)
        return super().next_batch()


class _OAuthAuthenticator(conn.OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """A broker refuses a token in a challenge (RFC 7628), which aiokafka takes for success."""
        if not payload:
            return await super().step(payload)
        self._sasl_oauth_token_provider.note_refusal()
        return b"\x01", True


conn.OAuthAuthenticator = _OAuthAuthenticator


class _Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    def close(self, reason: Any = None, exc: Any = None) -> Any:
        """Its requests fail either way. TLS would wait 30 s for the broker to answer the close."""
        transport = self._writer and self._writer.transport
        was_open = transport and not transport.is_closing()  # Python 3.11.2 cannot abort a closed one.
        closed = super().close(reason, exc)
        if was_open:
            transport.abort()
        return closed


conn.AIOKafkaConnection = _Connection


class _GroupCoordinator(consumer.GroupCoordinator):  # type: ignore[misc]
    def _do_commit_offsets(self, assignment: Any, offsets: Any) -> asyncio.Future[None]:
        """aiokafka shields this, so after its caller has timed out, asyncio would log its error as stray."""
        committing: asyncio.Future[None] = asyncio.ensure_future(
            super()._do_commit_offsets(assignment, offsets)
        )
        committing.add_done_callback(lambda done: done.cancelled() or done.exception())
        return committing


consumer.GroupCoordinator = _GroupCoordinator


class _NoTopics(list[str]):
    def __bool__(self) -> bool:
        return True


_update_metadata = AIOKafkaClient._metadata_update


def _update_wanted_metadata(client: AIOKafkaClient, cluster: Any, topics: set[str] | None) -> Any:
    """A client that has no topic yet would fetch and parse every topic of the cluster. None asks for that."""
    return _update_metadata(client, cluster, topics if topics or topics is None else _NoTopics())


AIOKafkaClient._metadata_update = _update_wanted_metadata


def _batches(fetched: bytes) -> Any:
    return (_Batches if _reads_outside.get() else memory_records.MemoryRecords)(fetched)


fetcher.MemoryRecords = _batches  # A consumer has no setting for its parser.
