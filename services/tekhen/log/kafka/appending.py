"""Appending to one partition. What is appended in one turn of the event loop is sent together."""

import asyncio
from collections.abc import Awaitable, Callable

from aiokafka import TopicPartition

from tekhen.log.kafka.reading import Reader
from tekhen.log.kafka.sending import Outgoing, Sender
from tekhen.log.streams import Record
from tekhen.protocol.errors import StorageError, Unavailable

_LOG_APPEND_TIME = 1
_OnOutcome = Callable[[int | Exception], None]  # gets the offset
_Batch = list[tuple[bytes, _OnOutcome]]


class Appender:
    def __init__(self, place: TopicPartition, sender: Sender, reader: Reader) -> None:
        # Awaited before the append of the partition's first record resolves. It may fail that append.
        self.on_first_record: Callable[[], Awaitable[None]] | None = None
        self.may_send = asyncio.Event()
        self.may_send.set()
        self._place = place
        self._sender = sender
        self._reader = reader
        self._is_closed = False
        self._unsent: _Batch = []
        self._sends: set[asyncio.Task[None]] = set()

    def append(self, payload: bytes) -> asyncio.Future[int]:
        appended: asyncio.Future[int] = asyncio.get_running_loop().create_future()

        def resolve(outcome: int | Exception) -> None:
            if appended.done():
                return
            if isinstance(outcome, Exception):
                appended.set_exception(outcome)
            else:
                appended.set_result(outcome)

        self.send(payload, resolve)
        return appended

    def send(self, payload: bytes, on_outcome: _OnOutcome) -> None:
        try:
            if self._is_closed:
                raise Unavailable("the log is closed")
            self._sender.require_fitting(self._place.topic, payload)  # or it would fail the others too
        except (StorageError, Unavailable) as error:
            on_outcome(error)
            return
        if not self._unsent:
            send = asyncio.create_task(self._send())
            self._sends.add(send)
            send.add_done_callback(self._sends.discard)
        self._unsent.append((payload, on_outcome))

    def close(self) -> None:
        self._is_closed = True
        _fail(self._unsent, Unavailable("the log is closed"))
        for send in self._sends:
            send.cancel()

    async def _send(self) -> None:
        await self.may_send.wait()
        batch, self._unsent, retries = self._unsent, [], self._sender.retries
        outgoing = [Outgoing(payload, self._place.partition) for payload, _ in batch]
        try:
            with self._reader.appending(self._place, len(batch)):
                acks = await self._sender.send(self._place.topic, outgoing)
            if acks[0].offset == 0 and self.on_first_record is not None:
                await self.on_first_record()
        except asyncio.CancelledError:
            _fail(batch, Unavailable("the log is closed"))
            raise
        except Exception as error:
            _fail(batch, error)
            return
        for (payload, on_outcome), ack in zip(batch, acks, strict=True):
            # For a batch that was sent twice, a broker need not name the time of the copy that it kept.
            if ack.timestamp_type == _LOG_APPEND_TIME and self._sender.retries == retries:
                self._reader.take_acknowledged(self._place, Record(ack.offset, ack.timestamp, payload))
            on_outcome(ack.offset)


def _fail(batch: _Batch, error: Exception) -> None:
    for _, on_outcome in batch:
        on_outcome(error)
