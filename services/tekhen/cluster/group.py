"""The processors' Faust app: it assigns the partitions and runs the ingress agents.

Whoever is given partition N of `submissions` owns partition N of the inbox.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import faust
from aiokafka import TopicPartition
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from tekhen.cluster.commits import CommittingConsumer, Progress
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.reading import FETCH_WAIT_MS
from tekhen.protocol.errors import StorageError
from tekhen.protocol.public_records import Incoming

Handler = Callable[[Incoming], Awaitable[None]]  # returns once the record may be committed

_RECORDS_IN_FLIGHT = 256
_LEAVE_WITHIN_S = 4.0
_HEARTBEAT_MS = 500  # also how soon a member hears of a rebalance


class _Boot(BootStrategy):
    enable_kafka_producer = False  # Faust's is not idempotent, and only logs a failed send.


class _NoOffsets(dict[TP, int | None]):
    def __getitem__(self, place: TP) -> None:
        return None


class _RewindingConsumer(CommittingConsumer):
    async def seek_to_committed(self, *places: TopicPartition) -> dict[TopicPartition, int | None]:
        """Faust drops what it fetches during a rebalance, and counts on this to have it fetched again.

        aiokafka's own leaves a partition where it is if nothing has been committed yet.
        """
        committed: dict[TopicPartition, int | None] = await super().seek_to_committed(*places)
        for place in committed.keys() & self.assignment():
            if not committed[place]:
                self.seek(place, 0)
        return committed


def _transport(
    app: faust.App, connection: Connection, session_timeout_ms: int, progress: Progress
) -> driver.Transport:
    class ConsumerThread(driver.AIOKafkaConsumerThread):
        logger = logging.getLogger("faust.consumer")  # Otherwise it logs as this module.

        def verify_event_path(self, now: float, tp: TP) -> None:
            """Faust's own only logs, and fails between two assignments."""

        def _create_worker_consumer(self, transport: driver.Transport) -> CommittingConsumer:
            """Faust's own reads aborted transactions and waits 1.5 s per fetch, with no way to say no."""
            return _RewindingConsumer(
                **connection.options(),
                group_id=connection.processors_group,
                client_id=connection.member_name,
                partition_assignment_strategy=[app.assignor],
                progress=progress,
                isolation_level="read_committed",
                fetch_max_wait_ms=FETCH_WAIT_MS,
                session_timeout_ms=session_timeout_ms,
                heartbeat_interval_ms=_HEARTBEAT_MS,
                max_poll_interval_ms=2**31 - 1,  # Ingress waits for as long as there is no deployment.
            )

    class FaustConsumer(driver.Consumer):
        logger = logging.getLogger("faust.consumer")

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            # Faust drops records below the last offset that it has read, as a recreated topic's are.
            self._read_offset = _NoOffsets()

        def _new_consumer_thread(self) -> ConsumerThread:
            return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

        def _new_offset(self, tp: TP) -> int | None:
            """Faust commits nothing: its count includes the records that it skips during a rebalance."""
            self._acked[tp].clear()
            self._acked_index[tp].clear()
            self._gap[tp].clear()
            return None

    transport = driver.Transport(app.conf.broker_consumer, app)
    transport.Consumer = FaustConsumer  # type: ignore[misc,unused-ignore]
    return transport


class Group:
    def __init__(
        self,
        connection: Connection,
        *,
        url: str,
        folder: Path,
        session_timeout_ms: int,
        handlers: Mapping[str, Handler],
        on_assigned: Callable[[frozenset[int]], None],
        expired: Counter[str],
    ) -> None:
        """`handlers` is by whole topic name. Build this inside the running loop."""
        self._connection = connection
        self._on_assigned = on_assigned
        self._in_flight: asyncio.Queue[tuple[Incoming, asyncio.Future[None]]] = asyncio.Queue(
            _RECORDS_IN_FLIGHT
        )
        self._progress = Progress(expired)
        self._app = faust.App(
            connection.processors_group,
            broker=f"kafka://{connection.brokers[0]}",
            canonical_url=url,
            loop=asyncio.get_running_loop(),
            datadir=folder,
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            broker_session_timeout=session_timeout_ms / 1000,
            broker_commit_interval=0.5,
            # A record may wait long, as for a first deployment. Reading it again is harmless.
            stream_wait_empty=False,
            stream_buffer_maxsize=_RECORDS_IN_FLIGHT,
        )
        self._app.boot_strategy = _Boot(self._app)
        self._app.transport = _transport(self._app, connection, session_timeout_ms, self._progress)
        self._app.on_partitions_assigned.connect(self._follow_assignment)
        for topic, handler in handlers.items():
            self._add_agent(topic, handler)

    def _add_agent(self, topic: str, handler: Handler) -> None:
        async def ingress(stream: Any) -> None:
            async for event in stream.events():
                message = event.message
                time_ms = round(message.timestamp * 1000)
                incoming = Incoming(message.topic, message.partition, message.offset, time_ms, message.value)
                await self._in_flight.put((incoming, asyncio.ensure_future(handler(incoming))))

        channel = self._app.topic(topic, key_serializer="raw", value_serializer="raw")
        self._app.agent(channel, name=topic)(ingress)

    async def _follow_assignment(self, _app: object, /, *given: set[TP], **_: object) -> None:
        submissions = self._connection.topic("submissions")
        self._on_assigned(frozenset(place.partition for place in given[0] if place.topic == submissions))

    async def serve(self) -> None:
        acknowledging = asyncio.create_task(self._acknowledge_in_order())
        living = asyncio.create_task(self._live())
        try:
            done, _ = await asyncio.wait([acknowledging, living], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            # Leaving the group spares the others the session timeout.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._app.stop(), _LEAVE_WITHIN_S)
            living.cancel()
            acknowledging.cancel()
            while not self._in_flight.empty():
                self._in_flight.get_nowait()[1].cancel()

    async def _live(self) -> None:
        """An embedded app that crashes raises nothing by itself."""
        await self._app.start()
        await self._app._crashed.wait()
        raise StorageError(
            f"the consumer group {self._connection.processors_group} failed: {self._app._crash_reason!r}"
        )

    async def _acknowledge_in_order(self) -> None:
        """A commit covers every record before it, so none may overtake."""
        while True:
            incoming, handled = await self._in_flight.get()
            await handled
            self._progress.handled_ends[TopicPartition(incoming.topic, incoming.partition)] = (
                incoming.offset + 1
            )
