"""A consumer of what outside producers write. It skips headers, which nothing here uses.

Brokers take any bytes as a header's name. aiokafka raises on one that is not UTF-8, and never gets past it.
"""

from contextvars import ContextVar
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record import default_records, memory_records
from aiokafka.record.util import decode_varint

from tekhen.log.kafka.consumer import Consumer

_skips_headers = ContextVar("skips_headers", default=False)


class OutsideConsumer(Consumer):
    async def start(self) -> None:
        """Its fetching task is made here, and inherits the context."""
        token = _skips_headers.set(True)
        try:
            await super().start()
        finally:
            _skips_headers.reset(token)


class _Batch(default_records._DefaultRecordBatchPy):  # type: ignore[misc]
    _pos: int

    def _read_msg(self) -> Any:
        length, start = decode_varint(self._buffer, self._pos)
        time_delta, position = decode_varint(self._buffer, start + 1)  # after the attributes
        offset_delta, position = decode_varint(self._buffer, position)
        key, position = self._bytes_at(position)
        value, _ = self._bytes_at(position)
        self._pos = start + length
        is_brokers_time = self.timestamp_type == self.LOG_APPEND_TIME
        time_ms = self.max_timestamp if is_brokers_time else self.first_timestamp + time_delta
        return default_records._DefaultRecordPy(
            self.base_offset + offset_delta, time_ms, self.timestamp_type, key, value, []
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


def _batches(fetched: bytes) -> Any:
    return (_Batches if _skips_headers.get() else memory_records.MemoryRecords)(fetched)


fetcher.MemoryRecords = _batches  # A consumer has no setting for its parser.
