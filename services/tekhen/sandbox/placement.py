"""Decides which process a run goes to, and who answers for a process's death.

Runs share one process. When it dies nobody is blamed, but the executions that were running code become
*suspects*, and a suspect's next run has a process to itself. A crash there is its own. A request is never run
twice, so for webhooks the suspect is the endpoint.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from tekhen.core.events import Crashed, Interrupted
from tekhen.core.values import Failure
from tekhen.sandbox import messages
from tekhen.sandbox.process import Death, Process

SOLITARY_PROCESSES = 3

_REMEMBERED_SUSPECTS = 10_000
# Budgets, as multiples of one run's heap limit. A collection needs room beyond the heap.
_SHARED_BUDGET, _SOLITARY_BUDGET = 4, 2
_BUDGET_SLACK_BYTES = 128 << 20
# A process reports a stuck run itself. This is for one too wedged to do even that.
_STOP_TIMEOUT_S = 20.0
# A workflow has no time limit, so one that spins could keep its process from other suspects for ever.
_PROBATION_S = 10.0
_RESTART_DELAY_S = 0.5

_WHILE_RUNNING = (
    messages.Running,
    messages.Logged,
    messages.ChunkWanted,
    messages.FetchWanted,
    messages.FetchAborted,
)
_CLEARING = (messages.Ended, messages.Yielded, messages.Responded)
_CLOSED = "the sandbox was shut down"


class Guest(Protocol):
    """A run, as its caller sees it."""

    def begin(self, process: Process) -> None: ...

    def receive(self, report: messages.Report) -> None: ...

    def lose(self, ending: Crashed | Interrupted) -> None: ...


@dataclass(eq=False)
class Stay:
    """A guest's time in a process, including the wait for one."""

    guest: Guest
    identity: str  # what becomes a suspect
    number: int = field(default_factory=itertools.count().__next__)
    process: Process | None = None
    is_alone: bool = False
    is_running: bool = False
    is_stopping: bool = False
    timer: asyncio.TimerHandle | None = None
    left: asyncio.Event = field(default_factory=asyncio.Event)


class Placement:
    def __init__(self, kind: messages.Kind, heap_limit_bytes: int | None) -> None:
        def budget(heaps: int) -> int | None:
            return None if heap_limit_bytes is None else heaps * heap_limit_bytes + _BUDGET_SLACK_BYTES

        self._shared_settings = messages.Settings(kind, heap_limit_bytes, budget(_SHARED_BUDGET))
        self._solitary_settings = replace(self._shared_settings, budget_bytes=budget(_SOLITARY_BUDGET))
        self._has_time_limits = kind != "workflow"
        # A handler may wait for long, and all requests to its endpoint would queue up behind it.
        self._clearing = (*_CLEARING, messages.CallWanted) if kind == "webhook" else _CLEARING
        self._shared: Process | None = None
        self._stays: dict[Process, dict[int, Stay]] = {}
        self._solitary: set[Process] = set()
        self._waiting: dict[int, Stay] = {}
        self._suspects: dict[str, None] = {}  # the oldest first
        self._start_delay_s = 0.0
        self._is_closed = False

    def shared_process(self) -> Process:
        if self._shared is None or self._shared.is_dying:
            self._shared = self._spawn(self._shared_settings)
        return self._shared

    def admit(self, stay: Stay) -> None:
        if self._is_closed:
            self._lose(stay, Interrupted(_CLOSED))
        elif stay.identity in self._suspects:
            stay.is_alone = True
            self._waiting[stay.number] = stay
            self._serve_suspects()
        else:
            self._begin(stay, self.shared_process())

    def reply(self, stay: Stay, message: messages.Reply) -> None:
        if stay.process is not None and not stay.is_stopping:
            stay.is_running = True
            stay.process.send(message)

    def stop(self, stay: Stay) -> None:
        """`stay.left` is set once none of its code can run any more."""
        if stay.is_stopping or stay.left.is_set():
            return
        stay.is_stopping = True
        if stay.process is None:
            self._waiting.pop(stay.number, None)
            stay.left.set()
            return
        stay.process.send(messages.Stop(stay.number))
        self._set_timer(stay, _STOP_TIMEOUT_S, self._kill_for)

    async def close(self) -> None:
        self._is_closed = True
        while self._waiting:
            self._lose(self._waiting.popitem()[1], Interrupted(_CLOSED))
        for process in self._stays:
            process.kill(_CLOSED)
        await asyncio.gather(*(process.life for process in self._stays))

    def _spawn(self, settings: messages.Settings) -> Process:
        process = Process(settings, self._on_message, self._on_death, delay_s=self._start_delay_s)
        self._stays[process] = {}
        return process

    def _begin(self, stay: Stay, process: Process) -> None:
        stay.process = process
        # Any other kind says when it starts to run.
        stay.is_running = not self._has_time_limits
        self._stays[process][stay.number] = stay
        stay.guest.begin(process)
        if stay.is_alone and not self._has_time_limits:
            self._set_timer(stay, _PROBATION_S, self._clear)

    def _on_message(
        self, process: Process, message: messages.Report | messages.Stopped | messages.Stuck
    ) -> None:
        stay = self._stays[process].get(message.run)
        match message:
            case messages.Stuck():
                self._kill_for_stuck_run(process, stay)
            case _ if stay is None:
                pass
            case messages.Stopped():
                self._leave(stay)
                if stay.is_alone:
                    self._hand_on(process)
            case _:
                self._on_report(stay, message)

    def _on_report(self, stay: Stay, report: messages.Report) -> None:
        stay.is_running = isinstance(report, _WHILE_RUNNING)
        is_last = isinstance(report, messages.Last)
        if is_last and stay.is_alone:
            # Promise jobs may be left, for which the process's next guest must not answer.
            self.stop(stay)
        elif is_last and not stay.is_stopping:
            self._leave(stay)
        stay.guest.receive(report)
        if stay.is_alone and isinstance(report, self._clearing):
            self._clear(stay)

    def _on_death(self, process: Process, death: Death) -> None:
        self._start_delay_s = 0 if process.is_ready else _RESTART_DELAY_S
        self._solitary.discard(process)
        if process is self._shared:
            self._shared = None
        for stay in self._stays.pop(process).values():
            if stay.is_running and process.is_ready and not process.is_dying:
                self._suspect(stay.identity)
            if stay.is_alone and death.is_crash:
                reason = f"the code brought down its runtime: {death.reason}"
                self._lose(stay, Crashed(Failure("uncategorized", reason)))
            else:
                self._lose(stay, Interrupted(death.reason))
        self._serve_suspects()

    def _serve_suspects(self) -> None:
        while self._waiting and len(self._solitary) < SOLITARY_PROCESSES:
            process = self._spawn(self._solitary_settings)
            self._solitary.add(process)
            self._hand_on(process)
        if self._waiting and not self._has_time_limits:
            for process in self._solitary:
                for stay in self._stays[process].values():
                    if stay.identity not in self._suspects:
                        self._make_way(stay)

    def _hand_on(self, process: Process) -> None:
        if process.is_dying:
            return
        if self._waiting:
            self._begin(self._waiting.pop(next(iter(self._waiting))), process)
        else:
            process.kill("no suspect is left")

    def _clear(self, stay: Stay) -> None:
        self._suspects.pop(stay.identity, None)
        for other in [each for each in self._waiting.values() if each.identity == stay.identity]:
            del self._waiting[other.number]
            other.is_alone = False
            self.admit(other)
        self._serve_suspects()

    def _make_way(self, stay: Stay) -> None:
        if not stay.is_stopping:
            self.stop(stay)
            stay.guest.lose(Interrupted("its sandbox process was needed for another workflow"))

    def _kill_for(self, stay: Stay) -> None:
        if stay.process is not None:
            self._kill_for_stuck_run(stay.process, stay)

    def _kill_for_stuck_run(self, process: Process, stay: Stay | None) -> None:
        if stay is not None:
            self._suspect(stay.identity)
        process.kill("the sandbox process was killed to stop code that could not be interrupted")

    def _suspect(self, identity: str) -> None:
        self._suspects[identity] = None
        if len(self._suspects) > _REMEMBERED_SUSPECTS:
            del self._suspects[next(iter(self._suspects))]

    def _set_timer(self, stay: Stay, delay_s: float, action: Callable[[Stay], None]) -> None:
        if stay.timer is not None:
            stay.timer.cancel()
        stay.timer = asyncio.get_running_loop().call_later(delay_s, action, stay)

    def _lose(self, stay: Stay, ending: Crashed | Interrupted) -> None:
        self._leave(stay)
        stay.guest.lose(ending)

    def _leave(self, stay: Stay) -> None:
        if stay.process in self._stays:
            del self._stays[stay.process][stay.number]
        if stay.timer is not None:
            stay.timer.cancel()
        stay.process = None
        stay.left.set()
