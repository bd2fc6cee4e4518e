"""Decides which process a run goes to, and which run fails when a process dies.

Runs share one process. When it dies no run fails, but the executions that were running code are *marked*. A
marked execution's next run is *isolated*: it has a process to itself, so a crash there is its fault. A
request is never run twice, so for webhooks the endpoint is marked.
"""

import asyncio
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from tekhen.formats.events import Crashed, Interrupted
from tekhen.formats.values import Failure
from tekhen.sandbox import messages
from tekhen.sandbox.server.polling import Polling
from tekhen.sandbox.server.process import Death, Process
from tekhen.scheduling.cores import usable_cores

ISOLATED_PROCESSES = 3

_MAX_MARKED = 10_000
# Budgets, as multiples of one run's heap limit. A collection needs room beyond the heap.
_SHARED_BUDGET, _ISOLATED_BUDGET = 4, 2
_BUDGET_SLACK_BYTES = 128 << 20
# A process reports a stuck run itself. This is for one too stuck to do even that.
_STOP_TIMEOUT_S = 20.0
# A workflow has no time limit, so one that spins could keep its process from other marked runs for ever.
_UNMARK_AFTER_S = 10.0
_RESTART_DELAY_S = 0.5

_WHILE_RUNNING = (
    messages.Compiling,
    messages.Running,
    messages.Logged,
    messages.Printed,
    messages.ChunkWanted,
    messages.FetchWanted,
    messages.FetchContinued,
    messages.Uploaded,
    messages.FetchAborted,
)
_UNMARKING = (messages.Ended, messages.Yielded, messages.Responded)
_CLOSED = "the sandbox was shut down"


class RunHandle(Protocol):
    """A run, as its caller sees it."""

    def begin(self, process: Process) -> None: ...

    def receive(self, report: messages.Report) -> None: ...

    def lose(self, ending: Crashed | Interrupted) -> None: ...


@dataclass(eq=False, slots=True)
class Assignment:
    """A run's time in a process, including the wait for one."""

    handle: RunHandle  # until it has left
    identity: str  # what is marked
    number: int = field(default_factory=itertools.count().__next__)
    process: Process | None = None
    is_isolated: bool = False
    is_running: bool = False
    is_stopping: bool = False
    timer: asyncio.TimerHandle | None = None
    on_left: Callable[[], None] | None = None
    has_left: bool = False

    def leave(self) -> None:
        """Its handle refers to it too, and all that the run used would wait for the cycle collector."""
        on_left, self.on_left = self.on_left, None
        self.process, self.has_left = None, True
        del self.handle
        if on_left is not None:
            on_left()


class Placement:
    def __init__(
        self,
        kind: messages.Kind,
        heap_limit_bytes: int | None,
        polling: Polling,
        cache_folder: str | None = None,
    ) -> None:
        def budget(heaps: int) -> int | None:
            return None if heap_limit_bytes is None else heaps * heap_limit_bytes + _BUDGET_SLACK_BYTES

        self._shared_settings = messages.Settings(
            kind, heap_limit_bytes, budget(_SHARED_BUDGET), math.ceil(usable_cores()), cache_folder
        )
        self._isolated_settings = replace(self._shared_settings, budget_bytes=budget(_ISOLATED_BUDGET))
        self._polling = polling
        self._has_time_limits = kind != "workflow"
        # A handler may wait for long, and all requests to its endpoint would queue up behind it.
        self._unmarking = (
            (*_UNMARKING, messages.CallWanted, messages.Streamed) if kind == "webhook" else _UNMARKING
        )
        self._shared: Process | None = None
        self._assignments: dict[Process, dict[int, Assignment]] = {}
        self._isolated_processes: set[Process] = set()
        self._waiting: dict[int, Assignment] = {}
        self._marked: dict[str, None] = {}  # the oldest first
        self._start_delay_s = 0.0
        self._is_closed = False

    def shared_process(self) -> Process:
        if self._shared is None or self._shared.is_dying:
            self._shared = self._spawn(self._shared_settings)
        return self._shared

    def admit(self, assignment: Assignment) -> None:
        if self._is_closed:
            self._lose(assignment, Interrupted(_CLOSED))
        elif assignment.identity in self._marked:
            assignment.is_isolated = True
            self._waiting[assignment.number] = assignment
            self._start_isolated_runs()
        else:
            self._begin(assignment, self.shared_process())

    def reply(self, assignment: Assignment, message: messages.Reply) -> None:
        if assignment.process is not None and not assignment.is_stopping:
            assignment.is_running = True
            assignment.process.send(message)

    def stop(self, assignment: Assignment) -> None:
        """`assignment.has_left` is set once none of its code can run any more."""
        if assignment.is_stopping or assignment.has_left:
            return
        assignment.is_stopping = True
        if assignment.process is None:
            self._waiting.pop(assignment.number, None)
            assignment.leave()
            return
        assignment.process.send(messages.Stop(assignment.number))
        self._set_timer(assignment, _STOP_TIMEOUT_S, self._kill_for)

    async def close(self) -> None:
        self._is_closed = True
        while self._waiting:
            self._lose(self._waiting.popitem()[1], Interrupted(_CLOSED))
        for process in self._assignments:
            process.kill(_CLOSED)
        await asyncio.gather(*(process.task for process in self._assignments))

    def _spawn(self, settings: messages.Settings) -> Process:
        process = Process(
            settings, self._polling, self._on_message, self._on_death, delay_s=self._start_delay_s
        )
        self._assignments[process] = {}
        return process

    def _begin(self, assignment: Assignment, process: Process) -> None:
        assignment.process = process
        # Any other kind says when it starts to run.
        assignment.is_running = not self._has_time_limits
        self._assignments[process][assignment.number] = assignment
        assignment.handle.begin(process)
        if assignment.is_isolated and not self._has_time_limits:
            self._set_timer(assignment, _UNMARK_AFTER_S, self._unmark)

    def _on_message(
        self, process: Process, message: messages.Report | messages.Stopped | messages.Stuck
    ) -> None:
        assignment = self._assignments[process].get(message.run)
        match message:
            case messages.Stuck():
                self._kill_for_stuck_run(process, assignment)
            case _ if assignment is None:
                pass
            case messages.Stopped():
                self._leave(assignment)
                if assignment.is_isolated:
                    self._reuse_or_kill(process)
            case _:
                self._on_report(assignment, message)

    def _on_report(self, assignment: Assignment, report: messages.Report) -> None:
        assignment.is_running = isinstance(report, _WHILE_RUNNING)
        handle, is_last = assignment.handle, isinstance(report, messages.Last)
        if is_last and assignment.is_isolated:
            # Promise jobs may be left, and must not count against the process's next run.
            self.stop(assignment)
        elif is_last and not assignment.is_stopping:
            self._leave(assignment)
        handle.receive(report)
        if assignment.is_isolated and isinstance(report, self._unmarking):
            self._unmark(assignment)

    def _on_death(self, process: Process, death: Death) -> None:
        self._start_delay_s = 0 if process.is_ready else _RESTART_DELAY_S
        self._isolated_processes.discard(process)
        if process is self._shared:
            self._shared = None
        for assignment in self._assignments.pop(process).values():
            if assignment.is_running and process.is_ready and not process.is_dying:
                self._mark_for_isolation(assignment.identity)
            if assignment.is_isolated and death.is_crash:
                reason = f"the code brought down its runtime: {death.reason}"
                self._lose(assignment, Crashed(Failure("uncategorized", reason)))
            else:
                self._lose(assignment, Interrupted(death.reason))
        self._start_isolated_runs()

    def _start_isolated_runs(self) -> None:
        while self._waiting and len(self._isolated_processes) < ISOLATED_PROCESSES:
            process = self._spawn(self._isolated_settings)
            self._isolated_processes.add(process)
            self._reuse_or_kill(process)
        if self._waiting and not self._has_time_limits:
            for process in self._isolated_processes:
                for assignment in self._assignments[process].values():
                    if assignment.identity not in self._marked:
                        self._preempt(assignment)

    def _reuse_or_kill(self, process: Process) -> None:
        if process.is_dying:
            return
        if self._waiting:
            self._begin(self._waiting.pop(next(iter(self._waiting))), process)
        else:
            process.kill("no run needs it any more")

    def _unmark(self, assignment: Assignment) -> None:
        self._marked.pop(assignment.identity, None)
        for other in [each for each in self._waiting.values() if each.identity == assignment.identity]:
            del self._waiting[other.number]
            other.is_isolated = False
            self.admit(other)
        self._start_isolated_runs()

    def _preempt(self, assignment: Assignment) -> None:
        if not assignment.is_stopping:
            self.stop(assignment)
            assignment.handle.lose(Interrupted("its sandbox process was needed for another workflow"))

    def _kill_for(self, assignment: Assignment) -> None:
        if assignment.process is not None:
            self._kill_for_stuck_run(assignment.process, assignment)

    def _kill_for_stuck_run(self, process: Process, assignment: Assignment | None) -> None:
        if assignment is not None:
            self._mark_for_isolation(assignment.identity)
        process.kill("the sandbox process was killed to stop code that could not be interrupted")

    def _mark_for_isolation(self, identity: str) -> None:
        self._marked[identity] = None
        if len(self._marked) > _MAX_MARKED:
            del self._marked[next(iter(self._marked))]

    def _set_timer(
        self, assignment: Assignment, delay_s: float, action: Callable[[Assignment], None]
    ) -> None:
        if assignment.timer is not None:
            assignment.timer.cancel()
        assignment.timer = asyncio.get_running_loop().call_later(delay_s, action, assignment)

    def _lose(self, assignment: Assignment, ending: Crashed | Interrupted) -> None:
        handle = assignment.handle
        self._leave(assignment)
        handle.lose(ending)

    def _leave(self, assignment: Assignment) -> None:
        if assignment.process in self._assignments:
            del self._assignments[assignment.process][assignment.number]
        if assignment.timer is not None:
            assignment.timer.cancel()
        assignment.leave()
