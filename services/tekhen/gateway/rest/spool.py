"""Holds a history for a replay in the gateway, which may have fetched it from another node."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile

from tekhen.formats.tables import Row, Table
from tekhen.gateway.http.replies import Refused
from tekhen.protocol.sequences import Lazy

_MEMORY_BYTES = 4 << 20


class Spool(Lazy[Row]):
    """A list of rows that moves to a nameless temporary file once it is large."""

    def __init__(self, table: Table[Row]) -> None:
        super().__init__(self._rows, range(0))
        self._table = table
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = array("Q", [0])

    def extend(self, rows: Iterable[Row]) -> None:
        try:
            self._file.seek(self._offsets[-1])
            for row in rows:
                self._offsets.append(self._offsets[-1] + self._file.write(self._table.encode(row)))
            self._file.flush()
        except OSError as error:
            raise Refused(503, f"the history is long, and TMPDIR cannot take it: {error.strerror}") from None
        self._indexes = range(len(self._offsets) - 1)

    def close(self) -> None:
        with suppress(OSError):  # A write that has failed is tried once more.
            self._file.close()

    def _rows(self, start: int, stop: int) -> Iterator[Row]:
        for index in range(start, stop):
            self._file.seek(self._offsets[index])
            yield self._table.decode(self._file.read(self._offsets[index + 1] - self._offsets[index]))
