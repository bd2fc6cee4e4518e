"""A lane: one isolate, and the run that is in it."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty

from tekhen.sandbox import messages
from tekhen.sandbox.child.buffers import BufferLimit
from tekhen.sandbox.child.mailbox import Mailbox
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.prelude import Reuse, prelude
from tekhen.sandbox.child.rejections import Rejections
from tekhen.sandbox.child.results import failure
from tekhen.sandbox.child.runs import Halt, Run
from tekhen.sandbox.child.scheduler import Scheduler
from tekhen.sandbox.child.v8 import Isolate
from tekhen.sandbox.child.v8_api import api_of
from tekhen.sandbox.queues import get_within

# What a turn returns. Anything else means that the isolate is unfit for another run.
_ANOTHER_TURN, _CLEAN = 0, 1

_SPIN_S, _SPIN_CPU_S = 0.25, 0.05
_SPIN_NICENESS = 10
_LINGER_S = 0.25
_STUCK_S, _STUCK_CPU_S = 2.0, 0.1
# Closing the isolate is the quickest way to give this much garbage back.
_BLOAT_BYTES = 48 << 20
# The top level of this much code leaves about as much garbage as a small run does.
_CHARS_PER_RUN = 200_000


@dataclass(frozen=True)
class LaneContext:
    """What all lanes of a process share."""

    v8: ctypes.CDLL
    kind: messages.Kind
    heap_limit_bytes: int | None
    memory: MemoryGuard
    scheduler: Scheduler
    on_running: Callable[[], None]
    on_done: Callable[["Lane"], None]  # the lane is clean, or closed


class Lane:
    """The pool calls `shrink` to `watch`, on any thread. The rest runs on the isolate's thread."""

    def __init__(self, context: LaneContext, reuse: Reuse, program_key: int | None = None) -> None:
        self.program_key = program_key  # of the one program that it serves, if so
        self.run: Run | None = None
        self.runs_since_shrink = 0  # one of a large program counts as several
        self._context = context
        self._reusable = reuse != "never"
        self._lock = threading.RLock()
        self._parked = False
        self._over = False  # the run has ended or halted, though promise jobs may be left
        self._cancelled = False
        self._retired = False
        self._bytes_at_start = self._set_aside_bytes = 0
        self._thread_id: int | None = None
        self._cpu_clock = time.CLOCK_MONOTONIC
        # A phase lasts until the lane next makes a host call, wakes, ends its run or retires. So a lane
        # that is busy in Python is never demoted, and cannot hold the interpreter's lock at low priority.
        self._phase = 0
        self._watched_phase, self._watched_since, self._watched_cpu_s = -1, 0.0, 0.0

        context.memory.count_isolates(+1)
        self._isolate = Isolate(context.v8, context.heap_limit_bytes)
        self._isolate.call_inside(self._hook)
        source = prelude(context.kind, reuse)
        self._mailbox = Mailbox(self._isolate.install(source, self._on_host_call, self._on_turn_ended))
        if reuse == "frozen":
            self.shrink()  # freezing leaves as much garbage as the lane's whole size

    @property
    def is_parked(self) -> bool:
        return self._parked

    @property
    def may_come_free_soon(self) -> bool:
        return self._reusable and not self._parked

    def shrink(self) -> None:
        """Only between runs, and not on the isolate's thread."""
        self._isolate.shrink()
        self.runs_since_shrink = 0

    def start(self, run: Run) -> None:
        self.run, self._over = run, False
        self.runs_since_shrink += 1 + sum(map(len, run.loaded.program.scripts.values())) // _CHARS_PER_RUN
        # A workflow that began under format 1 may have got past both, and has to again.
        self._rejections.begin_run(is_tracked=run.format > 1)
        self._buffers.is_enforced = run.format > 1
        self._bytes_at_start = max(0, self._context.memory.used_bytes)
        self._next_phase()
        self._isolate.queue_turn()

    def stop(self, run: Run) -> None:
        with self._lock:
            if self._parked:
                run.inbox.put(None)
            elif not self._over:
                self.retire()

    def retire(self) -> None:
        """Closes the isolate: the only way to stop a promise job, or code that makes no host call."""
        with self._lock:
            if self._retired:
                return
            self._retired = True
            self._next_phase()
            if self.run is not None:
                self.run.inbox.put(None)
        threading.Thread(target=self._close).start()

    def release(self) -> tuple[Run | None, bool]:
        """Returns the run that was here, and whether the lane can take another."""
        with self._lock:
            run, self.run = self.run, None
            return run, not self._retired

    def watch(self, now: float) -> bool:
        """Deals with code that has run for too long. Returns whether any is running."""
        run = self.run
        if run is None or self._parked:
            return False
        if self._watched_phase != self._phase:
            self._watched_phase, self._watched_since, self._watched_cpu_s = self._phase, now, self._cpu_s()
            return True
        # CPU time distinguishes a lane in a busy loop from one that waits on a busy machine.
        elapsed_s, cpu_s = now - self._watched_since, self._cpu_s() - self._watched_cpu_s
        if self._retired:
            if elapsed_s > _STUCK_S and cpu_s > _STUCK_CPU_S:
                self._context.scheduler.send(messages.Stuck(run.number))
        elif self._over:
            with self._lock:
                if elapsed_s > _LINGER_S and self.run is run:
                    self.retire()
        elif elapsed_s > _SPIN_S and cpu_s > _SPIN_CPU_S:
            self._demote()
        return True

    def report(self, message: messages.Report) -> None:
        self._context.scheduler.send(message, self)

    def end(self, message: messages.Ended | messages.Responded) -> None:
        self._buffers.check()
        if self._over or self._retired:
            return
        self._over = True
        self._next_phase()
        out_of_memory = self._buffers.is_exceeded or self._isolate.is_out_of_memory()
        self.report(messages.OutOfMemory(message.run) if out_of_memory else message)

    def wait(self, report: messages.Report | None, timeout_s: float | None = None) -> messages.Reply | None:
        """Sends the report and parks until the server replies. Raises `Halt` if it stops the run instead."""
        run = self._current_run()
        self._buffers.check()
        with self._lock:
            self._halt_if_stopped(run)
            self._parked = True  # before the report, so that an eviction in reply to it keeps the isolate
        if report is not None:
            self.report(report)
        if run.inbox.empty():
            self._context.scheduler.on_paused(self)
        try:
            message = get_within(run.inbox, timeout_s)
        except Empty:
            message = None
        with self._lock:
            self._parked = False
            self._next_phase()
            self._halt_if_stopped(run)
        return message

    def _hook(self) -> None:
        api, limit_bytes = api_of(self._context.v8), self._context.heap_limit_bytes or sys.maxsize
        self._rejections = Rejections(api)
        self._buffers = BufferLimit(api, limit_bytes, self._on_buffers_exceeded)
        self._context.memory.buffer_limits.add(self._buffers)

    def _on_buffers_exceeded(self) -> None:
        self._set_aside_bytes = self._buffers.excess_bytes()
        self._context.memory.set_aside(self._set_aside_bytes)
        if self.run is not None:
            self._fail("the code ran out of memory")
            self.retire()

    def _on_host_call(self) -> None:
        if self._thread_id is None:
            self._thread_id = threading.get_native_id()
            if sys.platform == "linux":
                self._cpu_clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            run = self._current_run()
            self._halt_if_stopped(run)
            self._phase += 1
            if self._mailbox.is_broken:
                self._fail("the call stack overflowed while the workflow was waiting for a step")
                raise Halt
            self._mailbox.serve(lambda call, request, attached: run.answer(self, call, request, attached))
        except Halt:
            self._halt()
        except MemoryError:
            os._exit(messages.EXIT_OUT_OF_MEMORY)
        except Exception as error:
            # Code that has replaced built-ins can make the prelude send invalid calls.
            self._fail(f"the code made a malformed host call: {error!r}")
            self._halt()

    def _halt(self) -> None:
        self._mailbox.halt()
        self._over = True
        self._next_phase()
        if self._mailbox.in_turn and self._reusable:
            self._cancelled = True
            self._isolate.cancel_turn()
        else:
            self.retire()

    def _on_turn_ended(self, returned: int | None) -> None:
        self._mailbox.end_turn()
        cancelled, self._cancelled = self._cancelled, False
        if self._isolate.is_out_of_memory():
            self._fail("the code ran out of memory")
            self.retire()
        elif returned == _ANOTHER_TURN or cancelled:
            self._isolate.queue_turn()
        elif returned == _CLEAN and self._over and self._reusable and not self._has_much_garbage():
            self._context.on_done(self)
        else:
            self._fail("the code broke the sandbox that it ran in")
            self.retire()

    def _fail(self, reason: str) -> None:
        self.end(messages.Ended(self._current_run().number, failure("uncategorized", reason)))

    def _current_run(self) -> Run:
        if self.run is None:
            raise Halt
        return self.run

    def _halt_if_stopped(self, run: Run) -> None:
        if run.stop_requested or self._over or self._retired:
            raise Halt

    def _next_phase(self) -> None:
        self._phase += 1
        self._context.on_running()

    def _has_much_garbage(self) -> bool:
        return self._context.memory.used_bytes - self._bytes_at_start > _BLOAT_BYTES

    def _cpu_s(self) -> float:
        try:
            return time.clock_gettime(self._cpu_clock)
        except OSError:  # the thread has just ended
            return 0.0

    def _demote(self) -> None:
        # Only Linux gives each thread a priority. It cannot be raised again, so the lane is not reused.
        if sys.platform == "linux" and self._thread_id is not None:
            self._reusable = False
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._thread_id, os.nice(0) + _SPIN_NICENESS)

    def _close(self) -> None:
        self._buffers.stop_counting()
        self._isolate.close()
        self._rejections.forget()
        self._buffers.forget()
        self._context.memory.buffer_limits.remove(self._buffers)
        if self._set_aside_bytes:
            self._context.memory.set_aside(-self._set_aside_bytes)
        self._context.memory.count_isolates(-1)
        self._context.on_done(self)
