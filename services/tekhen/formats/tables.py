"""Where each kind of row lives in a partition's key space, and how it is encoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec import json, msgpack

from tekhen.formats.catalog import Cron, Function
from tekhen.formats.events import Request, Verdict
from tekhen.formats.history import Entry, Response
from tekhen.formats.rows import Delay, EarlyAnswers, Execution, JoinSet, Partition, StoredLine, TreeClock
from tekhen.formats.values import Result

Row = TypeVar("Row")


@dataclass(frozen=True, eq=False)
class Table(Generic[Row]):
    """Keys are a lower-case letter, a name and perhaps a second part. The store's own start in upper case."""

    letter: bytes
    encode: Callable[[Row], bytes]
    decode: Callable[[bytes], Row]

    def key(self, name: str) -> bytes:
        return self.letter + name.encode()

    def prefix(self, name: str) -> bytes:
        return b"%b%b\0" % (self.letter, name.encode())

    def named(self, name: str, part: str) -> bytes:
        return b"%b%b\0%b" % (self.letter, name.encode(), part.encode())

    def numbered(self, name: str, number: int) -> bytes:
        return b"%b%b\0%b" % (self.letter, name.encode(), number.to_bytes(8))


def _packed(letter: bytes, row_type: Any) -> Table[Any]:
    return Table(letter, msgpack.Encoder().encode, msgpack.Decoder(row_type).decode)


def _as_json(letter: bytes, row_type: Any) -> Table[Any]:
    return Table(letter, json.Encoder().encode, json.Decoder(row_type).decode)


PARTITION: Table[Partition] = _packed(b"p", Partition)
ACTIVATIONS: Table[str] = _packed(b"a", str)  # deployment ids by control offset
FUNCTIONS: Table[Function] = _packed(b"f", Function)  # by deployment and FFQN
CRONS: Table[Cron] = _packed(b"k", Cron)  # by deployment and driver
CRON_DRIVERS: Table[str] = _packed(b"m", str)  # the newest driver's id, by its entry's name
CRON_TAKEOVERS: Table[list[int]] = _packed(b"t", list[int])  # unanswered ones' control offsets, by driver

CLOCKS: Table[TreeClock] = _packed(b"c", TreeClock)  # by root
EXECUTIONS: Table[Execution] = _packed(b"x", Execution)
JOIN_SETS: Table[JoinSet] = _packed(b"j", JoinSet)  # by execution and join set
DELAYS: Table[Delay] = _packed(b"d", Delay)
ENDINGS: Table[Result] = _packed(b"n", Result)  # results held back until the join sets are closed
FAILED_UPGRADES: Table[bool] = _packed(b"u", bool)  # by execution and component digest

# JSON, so that a lane can be handed them as they are stored.
ENTRIES: Table[Entry] = _as_json(b"e", Entry)  # by execution and version
RESPONSES: Table[Response] = _as_json(b"r", Response)  # by execution and cursor

LINES: Table[StoredLine] = _packed(b"l", StoredLine)  # by root and time
OWN_LINES: Table[None] = _packed(b"o", None)  # by execution and time: an index into LINES

EARLY_ANSWERS: Table[EarlyAnswers] = _packed(b"w", EarlyAnswers)  # by stub
REFUSED_DELIVERIES: Table[Verdict] = _packed(b"z", Verdict)  # by target and place

# Both by caller and version.
REQUESTS: Table[Request] = _packed(b"q", Request)  # sent, and not yet answered
VERDICTS: Table[Verdict] = _packed(b"v", Verdict)  # given to other trees' requests
