"""What the server and a sandbox process say to each other, over one pipe each way.

Every message about a run carries its number. Either side may send one at any time, so a new kind of
host call needs only a new pair of messages. Fields may hold binary data.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, msgpack

from tekhen.core.catalog import Function
from tekhen.core.values import LogLevel, LogLine, Result

Kind = Literal["workflow", "activity"]
Records = Literal["history", "responses"]

_LENGTH_BYTES = 4


class Settings(Struct, frozen=True):
    """A process's command-line argument."""

    kind: Kind
    heap_limit_bytes: int | None  # of each run
    budget_bytes: int | None  # of all runs together, on and off the heap


class _Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Catalog(_Message, frozen=True):
    """A deployment's functions. It precedes the deployment's programs."""

    deployment: int
    functions: dict[str, Function]


class Program(_Message, frozen=True):
    """A linked component. It precedes the component's runs."""

    deployment: int
    function: Function
    entry: str
    scripts: dict[str, str]
    host_imports: dict[str, frozenset[str]]
    needs_own_realm: bool
    min_log_level: LogLevel | Literal["off"]
    env: dict[str, str]


class Forget(_Message, frozen=True):
    deployment: int


class Chunk(_Message, frozen=True):
    """The next records of a workflow's history or responses, which may be too long to hold at once."""

    run: int
    records: bytes  # a JSON array
    is_last: bool


class StartWorkflow(_Message, frozen=True):
    run: int
    deployment: int
    ffqn: str
    params: str
    value_limit: int
    execution_id: str
    created_ms: int
    history: Chunk
    responses: Chunk
    lines_logged: int | None


class StartActivity(_Message, frozen=True):
    run: int
    deployment: int
    ffqn: str
    params: str
    value_limit: int


class StartCheck(_Message, frozen=True):
    run: int
    scripts: list[str]


class Resume(_Message, frozen=True):
    run: int
    responses: list[bytes]
    stub_answer: bytes | None


class Stop(_Message, frozen=True):
    """Always answered by `Stopped`, even if the run has ended."""

    run: int


Reply = Resume | Chunk
ToChild = Catalog | Program | Forget | StartWorkflow | StartActivity | StartCheck | Reply | Stop


class Ready(_Message, frozen=True):
    pass


class Running(_Message, frozen=True):
    """An activity's code is about to run: for the first time, or after `Waiting`."""

    run: int


class Waiting(_Message, frozen=True):
    run: int


class Logged(_Message, frozen=True):
    run: int
    line: LogLine


class ChunkWanted(_Message, frozen=True):
    run: int
    of: Records


class Yielded(_Message, frozen=True):
    run: int
    commands: bytes


class Ended(_Message, frozen=True):
    run: int
    result: Result
    commands: bytes = b"[]"


class OutOfMemory(_Message, frozen=True):
    run: int


class SyntaxFault(Struct, frozen=True):
    line: int | None
    message: str


class Checked(_Message, frozen=True):
    run: int
    faults: list[SyntaxFault | None]  # one for each script


class Stopped(_Message, frozen=True):
    """None of the run's code is running, or ever will."""

    run: int


class Stuck(_Message, frozen=True):
    """The run cannot be interrupted, so its process has to be killed."""

    run: int


Report = Running | Waiting | Logged | ChunkWanted | Yielded | Ended | OutOfMemory | Checked
ToParent = Ready | Report | Stopped | Stuck

# How a process says that it gave up because its runs together held too much memory.
EXIT_OUT_OF_MEMORY = 86

_encode = msgpack.Encoder().encode


def framed(message: ToChild | ToParent) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class Frames:
    """Cuts a stream back into the bodies that `framed` put there."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[bytearray]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
            body = buffer[_LENGTH_BYTES:end]
            del buffer[:end]
            yield body
