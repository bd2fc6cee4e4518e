"""The log with no broker: streams in one RocksDB folder, group-committed with fsync."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tekhen.log.clock import Clock
from tekhen.log.local_offers import LocalOffers
from tekhen.log.protocol import Record, Unavailable
from tekhen.log.rocks import Rocks

_READ_BYTES = 1 << 20
# Handing a sync to a thread and back costs more than a quick disk takes to do it.
_QUICK_SYNC_S = 0.001
# One workflow alone never appends this many records at once. Many do, and gain from sharing a sync.
_BUSY_GROUP, _GATHER_S = 4, 0.002


class EmbeddedLog:
    """A key is a stream's name and an offset. A value is the append time and the payload."""

    # One process gains nothing from more, and this way one fsync and one batch cover all that is waiting.
    partitions = 1
    is_shared = False
    outlet = None

    def __init__(self, folder: Path, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self._rocks = Rocks(folder, is_truth=True)
        self._syncer = ThreadPoolExecutor(1, thread_name_prefix="fsync")
        self._queued: list[tuple[_Stream, bytes, asyncio.Future[int]]] = []
        self._has_queued = asyncio.Event()
        self._stopped = False
        self._usual_sync_s = 0.0
        self.offers = LocalOffers()
        self.control = _Stream(self, self._rocks, "control")
        self._inboxes = [_Stream(self, self._rocks, f"inbox-{number}") for number in range(self.partitions)]

    def inbox(self, partition: int) -> "_Stream":
        return self._inboxes[partition]

    def enqueue(self, stream: "_Stream", payload: bytes) -> asyncio.Future[int]:
        if self._stopped:
            raise Unavailable("the log is closed")
        appended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._queued.append((stream, payload, appended))
        self._has_queued.set()
        return appended

    async def serve(self) -> None:
        """Commits what is queued until cancelled. After a failed write or fsync, nothing more is tried."""
        group: list[tuple[_Stream, bytes, asyncio.Future[int]]] = []
        try:
            while True:
                await self._has_queued.wait()
                if len(group) >= _BUSY_GROUP:
                    await asyncio.sleep(_GATHER_S)
                self._has_queued.clear()
                group, self._queued = self._queued, []
                time_ms = self.clock.now_ms()
                records = [Record(stream.take_offset(), time_ms, payload) for stream, payload, _ in group]
                self._rocks.write(
                    stream.row(record) for (stream, _, _), record in zip(group, records, strict=True)
                )
                if self._usual_sync_s < _QUICK_SYNC_S:
                    self._sync()
                else:
                    await asyncio.get_running_loop().run_in_executor(self._syncer, self._sync)
                for (stream, _, appended), record in zip(group, records, strict=True):
                    stream.publish(record)
                    if not appended.done():
                        appended.set_result(record.offset)
        finally:
            self._stopped = True
            for _, _, appended in group + self._queued:
                if not appended.done():
                    appended.set_exception(Unavailable("the log has stopped"))

    def _sync(self) -> None:
        began = time.perf_counter()
        self._rocks.sync()
        # One hiccup should not send many syncs the slow way.
        took_s = min(time.perf_counter() - began, 2 * _QUICK_SYNC_S)
        self._usual_sync_s += (took_s - self._usual_sync_s) / 16

    def close(self) -> None:
        self._syncer.shutdown()
        self._rocks.close()


class _Stream:
    def __init__(self, log: EmbeddedLog, rocks: Rocks, name: str) -> None:
        self.name = f"{name} in {rocks.folder}"
        self._log = log
        self._rocks = rocks
        self._prefix = name.encode() + b"\0"
        last = next(rocks.scan(self._prefix, backwards=True), None)
        self._durable_end = self._next_offset = int.from_bytes(last[0][-8:]) + 1 if last else 0
        self._grown = asyncio.Event()
        self._newest: list[Record] = []  # what a reader that keeps up will ask for next
        self._newest_bytes = 0

    def take_offset(self) -> int:
        self._next_offset += 1
        return self._next_offset - 1

    def row(self, record: Record) -> tuple[bytes, bytes]:
        return self._prefix + record.offset.to_bytes(8), record.time_ms.to_bytes(8) + record.payload

    def publish(self, record: Record) -> None:
        self._durable_end = record.offset + 1
        if self._newest_bytes >= _READ_BYTES:
            self._take_newest()
        self._newest.append(record)
        self._newest_bytes += len(record.payload)
        self._grown.set()

    def _take_newest(self) -> list[Record]:
        newest, self._newest, self._newest_bytes = self._newest, [], 0
        return newest

    def append(self, payload: bytes) -> Awaitable[int]:
        return self._log.enqueue(self, payload)

    async def read(self, offset: int) -> AsyncGenerator[list[Record]]:
        while True:
            while offset >= self._durable_end:
                self._grown.clear()
                await self._grown.wait()
            newest = self._take_newest()
            records = newest if newest and newest[0].offset == offset else self._stored_from(offset)
            offset = records[-1].offset + 1
            yield records
            if offset < self._durable_end:
                await asyncio.sleep(0)  # A long catch-up must not hold the loop.

    def peek(self, first: int, length: int) -> list[Record]:
        """Unlike `read`, it leaves the newest records to the reader that keeps up."""
        return self._stored_from(first, length) if length and first < self._durable_end else []

    def _stored_from(self, first: int, length: int | None = None) -> list[Record]:
        records, size = [], 0
        for key, value in self._rocks.scan(self._prefix, self._prefix + first.to_bytes(8)):
            offset = int.from_bytes(key[-8:])
            records.append(Record(offset, int.from_bytes(value[:8]), value[8:]))
            size += len(value)
            if size >= _READ_BYTES or offset + 1 >= self._durable_end or len(records) == length:
                break
        return records

    async def end(self) -> int:
        return self._durable_end
