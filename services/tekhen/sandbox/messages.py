"""What the server and a sandbox process say to each other, over one pipe each way.

Every message about a run carries its number. Either side may send one at any time, so a new kind of
host call needs only a new pair of messages. Fields may hold binary data.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, msgpack

from tekhen.formats.catalog import Function
from tekhen.formats.events import RetryWish
from tekhen.formats.values import LogLevel, LogLine, Result, StreamChunk
from tekhen.formats.versions import Format
from tekhen.formats.wit.signature import Signature
from tekhen.sandbox.http import HttpRequest, HttpResponse
from tekhen.sandbox.places import Layout

Kind = Literal["workflow", "activity", "webhook", "wasm"]
Records = Literal["history", "responses"]

_LENGTH_BYTES = 4


class Settings(Struct, frozen=True):
    """A process's command-line argument."""

    kind: Kind
    heap_limit_bytes: int | None  # of each run
    budget_bytes: int | None  # of all runs together, on and off the heap
    cores: int  # that the server may use
    cache_folder: str | None = None  # for compiled WebAssembly


class _Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class Catalog(_Message, frozen=True):
    """A deployment's functions. It precedes the deployment's programs."""

    deployment: int
    functions: dict[str, Function]


class Program(_Message, frozen=True):
    """A linked component. It precedes the component's runs."""

    deployment: int
    name: str  # an FFQN, or a webhook's name
    signature: Signature | None  # None for a webhook
    entry: str
    scripts: dict[str, str]
    layouts: dict[str, Layout]
    host_imports: dict[str, frozenset[str]]
    needs_own_realm: bool
    min_log_level: LogLevel | Literal["off"]
    env: dict[str, str]


class Forget(_Message, frozen=True):
    deployment: int


class Binary(_Message, frozen=True):
    """A WebAssembly component. It precedes the component's runs."""

    digest: str
    content: bytes


class ForgetBinary(_Message, frozen=True):
    digest: str


class Chunk(_Message, frozen=True):
    """Answers `ChunkWanted`."""

    run: int
    records: bytes  # a JSON array


class StartWorkflow(_Message, frozen=True):
    run: int
    deployment: int
    ffqn: str
    params: str
    value_limit: int
    execution_id: str
    created_ms: int
    # JSON arrays of the first records. The rest may be too much to hold, so the run asks for it.
    history: bytes
    responses: bytes
    entry_count: int
    response_count: int
    lines_logged: int | None
    format: Format
    previewed_draws: tuple[str, ...]


class StartActivity(_Message, frozen=True):
    run: int
    deployment: int
    ffqn: str
    params: str
    value_limit: int
    env: dict[str, str]
    time_limit_ms: int
    begin_by_s: float  # by `time.monotonic`; any later, it reports `Delayed`


class StartWasm(_Message, frozen=True):
    run: int
    digest: str
    ffqn: str
    signature: Signature
    params: str
    value_limit: int
    env: dict[str, str]
    min_log_level: LogLevel | Literal["off"]
    begin_by_s: float  # as in `StartActivity`


class StartWebhook(_Message, frozen=True):
    run: int
    deployment: int
    name: str
    request: HttpRequest
    value_limit: int
    env: dict[str, str]
    execution_id: str


class StartCheck(_Message, frozen=True):
    run: int
    scripts: list[str]


class CheckBinary(_Message, frozen=True):
    """Compiles and links it. `Checked` answers with one fault, or None."""

    run: int
    digest: str


class Resume(_Message, frozen=True):
    run: int
    responses: bytes  # a JSON array of the first of the new ones
    response_count: int  # old and new
    judged_step: bytes | None


class Refusal(Struct, frozen=True):
    """A `jobs.HostError`."""

    kind: str
    message: str


class Fetched(_Message, frozen=True):
    run: int
    fetch: int
    response: HttpResponse | None
    refusal: Refusal | None = None
    # After a "part" of the response the server waits for `FetchContinued`. An "upload" asks for `Uploaded`.
    step: Literal["end", "part", "upload"] = "end"
    has_turn: bool = False  # It ends an activity's `Waiting`, with no need for `Woken`.


class Answered(_Message, frozen=True):
    run: int
    answer: str | Refusal


class StreamClosed(_Message, frozen=True):
    """Nobody takes the rest of a streamed response. It comes unasked, at most once, after the head."""

    run: int


class Stop(_Message, frozen=True):
    """Always answered by `Stopped`, even if the run has ended."""

    run: int


Reply = Resume | Chunk | Fetched | Answered | StreamClosed
Start = StartWorkflow | StartActivity | StartWebhook
ForWasm = Binary | ForgetBinary | StartWasm | CheckBinary
ToChild = Catalog | Program | Forget | Start | StartCheck | ForWasm | Reply | Stop


class Ready(_Message, frozen=True):
    pass


class Delayed(_Message, frozen=True):
    """An activity has had to wait for a process or a lane. Its code does not begin until `Answered`."""

    run: int


class Compiling(_Message, frozen=True):
    """A WebAssembly attempt waits for the compiler, so that a crash may be its binary's fault."""

    run: int


class Running(_Message, frozen=True):
    """An activity's or a webhook's code is about to begin, or a webhook's to go on after `Waiting`."""

    run: int


class Waiting(_Message, frozen=True):
    run: int
    is_short_of_memory: bool = False  # Its process has used half of its budget, so it keeps its turn.


class Woken(_Message, frozen=True):
    """An activity's `Waiting` is over. Its code does not go on until `Answered`."""

    run: int


class Logged(_Message, frozen=True):
    run: int
    line: LogLine


class Printed(_Message, frozen=True):
    """An empty chunk says that the rest of the stream is left out."""

    run: int
    chunk: StreamChunk


class ChunkWanted(_Message, frozen=True):
    """Records from the index `first` on, until they hold `size` bytes or fewer if the server chooses."""

    run: int
    of: Records
    first: int
    size: int | None


class FetchWanted(_Message, frozen=True):
    """The code goes on running. Unless it aborts the request, `Fetched` answers it."""

    run: int
    fetch: int
    request: HttpRequest
    takes_parts: bool = False
    is_body_streamed: bool = False


class FetchContinued(_Message, frozen=True):
    run: int
    fetch: int
    wants_rest: bool  # and not just the next part


class Uploaded(_Message, frozen=True):
    run: int
    fetch: int
    chunk: bytes | None  # None ends the body.


class FetchAborted(_Message, frozen=True):
    run: int
    fetch: int


class CallWanted(_Message, frozen=True):
    """The code is blocked until `Answered`."""

    run: int
    name: str
    arguments: str


class Streamed(_Message, frozen=True):
    """The head of a response, or a chunk of its body. The code is blocked until `Answered`."""

    run: int
    part: HttpResponse | bytes


class Responded(_Message, frozen=True):
    """After `Streamed`, it only says that the body has ended."""

    run: int
    response: HttpResponse


class Yielded(_Message, frozen=True):
    run: int
    commands: bytes


class Ended(_Message, frozen=True):
    run: int
    result: Result
    commands: bytes = b"[]"
    is_retryable: bool = False  # a failure that stands for a thrown value, which could not become an err
    retry: RetryWish = None
    bug: str = ""  # the trace of an uncaught TypeError, ReferenceError or RangeError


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


HostRequest = FetchWanted | FetchContinued | Uploaded | FetchAborted | CallWanted
Last = Ended | Responded | OutOfMemory | Checked
Report = (
    Delayed
    | Compiling
    | Running
    | Waiting
    | Woken
    | Logged
    | Printed
    | ChunkWanted
    | Yielded
    | Streamed
    | HostRequest
    | Last
)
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

    def feed(self, data: bytes | memoryview) -> Iterator[bytearray]:
        buffer = self._buffer
        buffer += data
        while buffer and len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
            body = buffer[_LENGTH_BYTES:end]
            del buffer[:end]
            yield body
