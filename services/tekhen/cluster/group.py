"""The processors' Faust app: it shares out the public topics' partitions, and runs the ingress agents.

Who owns a partition of the inbox is decided elsewhere, in `processor/takeovers.py`.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import faust
from aiokafka import TopicPartition

from tekhen.cluster import faust_private
from tekhen.cluster.commits import Progress
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import StorageError
from tekhen.protocol.public_records import Incoming

Handler = Callable[[Incoming], Awaitable[None]]  # returns once the record may be committed

_RECORDS_IN_FLIGHT = 256
_LEAVE_WITHIN_S = 4.0


class Group:
    def __init__(
        self,
        connection: Connection,
        *,
        url: str,
        folder: Path,
        session_timeout_ms: int,
        handlers: Mapping[str, Handler],
        on_joined: Callable[[], None],
        expired: Counter[str],
    ) -> None:
        """`handlers` is by whole topic name. Build this inside the running loop."""
        self._connection = connection
        self._on_joined = on_joined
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
        self._has_thread = faust_private.replace_driver(
            self._app, connection, session_timeout_ms, self._progress
        )
        self._app.on_partitions_assigned.connect(self._note_assignment)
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

    async def _note_assignment(self, *_given: object, **_: object) -> None:
        self._on_joined()

    async def serve(self) -> None:
        acknowledging = asyncio.create_task(self._acknowledge_in_order())
        running = asyncio.create_task(self._run_app())
        try:
            done, _ = await asyncio.wait([acknowledging, running], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            # Leave the group, so the others need not wait for the session timeout.
            # `wait_for` would be no limit, since Faust ignores a cancellation while it stops.
            await asyncio.wait([asyncio.create_task(self._stop_app(running))], timeout=_LEAVE_WITHIN_S)
            running.cancel()
            acknowledging.cancel()
            while not self._in_flight.empty():
                self._in_flight.get_nowait()[1].cancel()

    async def _run_app(self) -> None:
        await self._app.start()
        cause = await faust_private.wait_for_crash(self._app)
        raise StorageError(f"the consumer group {self._connection.processors_group} failed: {cause!r}")

    async def _stop_app(self, running: asyncio.Task[None]) -> None:
        await asyncio.wait([self._has_thread, running], return_when=asyncio.FIRST_COMPLETED)
        await self._app.stop()

    async def _acknowledge_in_order(self) -> None:
        """A commit covers every record before it, so the order must be kept."""
        while True:
            incoming, handled = await self._in_flight.get()
            await handled
            self._progress.handled_ends[TopicPartition(incoming.topic, incoming.partition)] = (
                incoming.offset + 1
            )
