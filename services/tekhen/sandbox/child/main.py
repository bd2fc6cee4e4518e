"""A sandbox process. It serves one kind of run until its standard input closes."""

import gc
import os
import resource
import sys
import threading
from contextlib import suppress
from typing import NoReturn, assert_never

from msgspec import json, msgpack

from tekhen.formats.catalog import Function
from tekhen.sandbox import messages
from tekhen.sandbox.child import v8
from tekhen.sandbox.child.live_runs import ActivityRun, WebhookRun
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.pool import Pool
from tekhen.sandbox.child.runs import LoadedProgram, WorkflowRun

_READ_BYTES = 1 << 16
# After these the server no longer counts the run as running, and would not mark it after a crash.
_PAUSES = (messages.Yielded, messages.Waiting, messages.CallWanted, messages.Ended, messages.Responded)


def _flags(heap_limit_bytes: int | None) -> list[str]:
    flags = [
        "--single-threaded",
        # A small young generation, collected early, keeps parked lanes small.
        "--max-semi-space-size=1",
        "--minor-gc-task-trigger=15",
        # The pool would keep the pages of closed lanes for ever.
        "--no-memory-pool",
    ]
    if heap_limit_bytes is not None:
        # V8's own limit aborts the process, so it has to lie well above the one that ends a run.
        flags.append(f"--max-old-space-size={2 * (heap_limit_bytes >> 20) + 256}")
    return flags


class Child:
    def __init__(self, settings: messages.Settings, output: int) -> None:
        self._output = output
        self._output_lock = threading.Lock()
        self._catalogs: dict[int, dict[str, Function]] = {}
        self._programs: dict[int, dict[str, LoadedProgram]] = {}
        self._v8 = v8.load(_flags(settings.heap_limit_bytes))
        self._memory = MemoryGuard(self._v8, settings.budget_bytes)
        self._pool = Pool(self._v8, settings.kind, settings.heap_limit_bytes, self._memory, self.send)

    def send(self, message: messages.ToParent) -> None:
        if isinstance(message, _PAUSES):
            self._memory.check()
        data = memoryview(messages.framed(message))
        with self._output_lock:
            while data:
                data = data[os.write(self._output, data) :]

    def serve(self) -> None:
        """Never waits for a lane, so it notices the server's death whatever the lanes are doing."""
        frames, decode = messages.Frames(), msgpack.Decoder(messages.ToChild).decode
        self.send(messages.Ready())
        buffer = memoryview(bytearray(_READ_BYTES))
        while size := os.readv(sys.stdin.fileno(), [buffer]):
            for body in frames.feed(buffer[:size]):
                self._handle(decode(body))

    def _handle(self, message: messages.ToChild) -> None:
        match message:
            case messages.Resume() | messages.Chunk() | messages.Fetched() | messages.Answered():
                self._pool.deliver(message)
            case messages.StartActivity():
                self._pool.start(ActivityRun(message, self._programs[message.deployment][message.ffqn]))
            case messages.StartWebhook():
                self._pool.start(WebhookRun(message, self._programs[message.deployment][message.name]))
            case messages.StartWorkflow():
                self._pool.start(WorkflowRun(message, self._programs[message.deployment][message.ffqn]))
            case messages.Stop():
                self._pool.stop(message.run)
            case messages.Catalog():
                self._catalogs[message.deployment] = message.functions
                self._programs[message.deployment] = {}
            case messages.Program():
                loaded = LoadedProgram(message, self._catalogs[message.deployment])
                self._programs[message.deployment][message.name] = loaded
            case messages.Forget():
                del self._catalogs[message.deployment], self._programs[message.deployment]
            case messages.StartCheck():
                threading.Thread(target=self._check, args=[message]).start()
            case _:
                assert_never(message)

    def _check(self, check: messages.StartCheck) -> None:
        from tekhen.sandbox.child.syntax import find_faults

        self.send(messages.Checked(check.run, find_faults(self._v8, self._memory, check.scripts)))


def _die(error: BaseException | None) -> NoReturn:
    """A fault in any thread would leave runs hanging, whereas a dead process is replaced."""
    if isinstance(error, MemoryError):
        os._exit(messages.EXIT_OUT_OF_MEMORY)
    if error is not None:
        sys.__excepthook__(type(error), error, error.__traceback__)
    os._exit(1)


def main(settings_json: str) -> NoReturn:
    sys.excepthook = lambda _type, error, _traceback: _die(error)
    sys.unraisablehook = lambda fault: _die(fault.exc_value)
    threading.excepthook = lambda fault: _die(fault.exc_value)
    threading.stack_size(512 << 10)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If the machine runs out of memory, the kernel should pick this process and not the server.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if sys.platform == "linux":
        # A lane that wakes then waits, and does not preempt the server's batch.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # V8 may print to standard output.
    output = os.dup(1)
    os.dup2(2, 1)

    child = Child(json.decode(settings_json, type=messages.Settings), output)
    gc.freeze()
    child.serve()
    os._exit(0)
