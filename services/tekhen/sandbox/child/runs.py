"""The host side of one run: what its JavaScript can ask for."""

import itertools
import time
from dataclasses import dataclass, field
from functools import cached_property
from queue import SimpleQueue
from typing import Protocol, TypeVar

from msgspec import Raw, Struct, json

from tekhen.core import limits
from tekhen.core.catalog import Function
from tekhen.core.values import LOG_LEVELS, Arm, FailureKind, LogLine, Result
from tekhen.sandbox import messages
from tekhen.sandbox.child import results
from tekhen.sandbox.child.mailbox import Call

_Reply = TypeVar("_Reply", bound=messages.Reply)

# A shorter wait is not worth two messages.
_REPORTED_WAIT_MS = 10


class Halt(Exception):
    """The host call must not return: the run is over."""


class Host(Protocol):
    """What a lane does for the run in it."""

    def report(self, message: messages.Report) -> None: ...

    def end(self, message: messages.Ended) -> None: ...

    def wait(
        self, report: messages.Report | None, timeout_s: float | None = None
    ) -> messages.Reply | None: ...


@dataclass
class LoadedProgram:
    program: messages.Program
    functions: dict[str, Function]
    key: int = field(default_factory=itertools.count().__next__)  # names it in the isolates' caches

    @cached_property
    def description(self) -> Raw:
        program = self.program
        level = program.min_log_level
        signature = program.function.signature
        return Raw(
            json.encode(
                {
                    "key": self.key,
                    "entry": program.entry,
                    "env": program.env,
                    "typed": {"ok": signature.ok is not None, "err": signature.err is not None},
                    "minLogLevel": len(LOG_LEVELS) if level == "off" else LOG_LEVELS.index(level),
                }
            )
        )


class _Outcome(Struct, array_like=True):
    arm: Arm
    value: str | None  # None: too large to hand over
    stack: str
    commands: str


class _Failed(Struct, array_like=True):
    kind: FailureKind
    reason: str
    detail: str
    commands: str


_decode_outcome = json.Decoder(_Outcome).decode
_decode_failed = json.Decoder(_Failed).decode


class Run:
    def __init__(self, start: messages.StartWorkflow | messages.StartActivity, loaded: LoadedProgram) -> None:
        self.number = start.run
        self.loaded = loaded
        self.inbox: SimpleQueue[messages.Reply | None] = SimpleQueue()
        self.stop_requested = False
        self._params = start.params
        self._value_limit = start.value_limit

    def answer(self, host: Host, call: int, request: str) -> str:
        match call:
            case Call.JOB:
                job = {
                    "program": self.loaded.description,
                    "params": self._params,
                    "valueLimit": self._value_limit,
                    "setup": self._begin(host),
                }
                return json.encode(job).decode()
            case Call.SCRIPTS:
                return json.encode(self.loaded.program.scripts).decode()
            case Call.END:
                outcome = _decode_outcome(request)
                host.end(messages.Ended(self.number, self._result(outcome), outcome.commands.encode()))
                return ""
            case Call.FAIL:
                failed = _decode_failed(request)
                failure = results.failure(failed.kind, failed.reason, failed.detail)
                host.end(messages.Ended(self.number, failure, failed.commands.encode()))
                raise Halt
        raise ValueError(f"unknown host call {call}")

    def _begin(self, host: Host) -> object:
        """Returns what this kind of run adds to its job."""
        raise NotImplementedError

    def _result(self, outcome: _Outcome) -> Result:
        if outcome.value is None:
            return results.too_large(self._value_limit)
        signature = self.loaded.program.function.signature
        return results.checked_result(signature, outcome.arm, outcome.value, outcome.stack, self._value_limit)


class ActivityRun(Run):
    def answer(self, host: Host, call: int, request: str) -> str:
        match call:
            case Call.LOG:
                line = LogLine(LOG_LEVELS[int(request[0])], request[1 : 1 + limits.LOG_LINE_CHARS])
                host.report(messages.Logged(self.number, line))
            case Call.WAIT:
                self._sleep(host, float(request))
            case Call.NOW:
                return str(time.monotonic() * 1000)
            case _:
                return super().answer(host, call, request)
        return ""

    def _begin(self, host: Host) -> None:
        host.report(messages.Running(self.number))

    def _sleep(self, host: Host, duration_ms: float) -> None:
        if duration_ms < _REPORTED_WAIT_MS:
            host.wait(None, duration_ms / 1000)
            return
        host.wait(messages.Waiting(self.number), duration_ms / 1000)
        host.report(messages.Running(self.number))


class WorkflowRun(Run):
    def __init__(self, start: messages.StartWorkflow, loaded: LoadedProgram) -> None:
        # Imported here so that a process for activities starts without it.
        from tekhen.sandbox.workflow_checks import WorkflowChecks

        super().__init__(start, loaded)
        self._chunks: dict[messages.Records, messages.Chunk | None] = {
            "history": start.history,
            "responses": start.responses,
        }
        self._checks = WorkflowChecks(
            execution_id=start.execution_id,
            created_ms=start.created_ms,
            value_limit=start.value_limit,
            lines_logged=start.lines_logged,
            functions=loaded.functions,
            host_imports=loaded.program.host_imports,
        )

    def answer(self, host: Host, call: int, request: str) -> str:
        match call:
            case Call.YIELD:
                resume = _ask(host, messages.Yielded(self.number, request.encode()), messages.Resume)
                responses, stub_answer = b",".join(resume.responses), resume.stub_answer or b"null"
                return (b'{"responses":[%b],"stubAnswer":%b}' % (responses, stub_answer)).decode()
            case Call.ASK:
                return self._checks.answer(request.encode()).decode()
            case Call.HISTORY:
                return self._next_chunk(host, "history")
            case Call.RESPONSES:
                return self._next_chunk(host, "responses")
        return super().answer(host, call, request)

    def _begin(self, host: Host) -> object:
        empty = {of: chunk is not None and chunk.records == b"[]" for of, chunk in self._chunks.items()}
        return {"api": Raw(self._checks.setup()), "isEmpty": empty}

    def _next_chunk(self, host: Host, of: messages.Records) -> str:
        chunk = self._chunks[of] or _ask(host, messages.ChunkWanted(self.number, of), messages.Chunk)
        self._chunks[of] = messages.Chunk(self.number, b"[]", is_last=True) if chunk.is_last else None
        return chunk.records.decode()


def _ask(host: Host, question: messages.Report, reply_type: type[_Reply]) -> _Reply:
    """Blocks the run until the server replies."""
    reply = host.wait(question)
    if not isinstance(reply, reply_type):
        raise TypeError(f"the server replied with {type(reply).__name__}, not {reply_type.__name__}")
    return reply
