"""The lanes of one process: building them, handing them runs, watching and trimming them."""

import ctypes
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from tekhen.sandbox import messages
from tekhen.sandbox.child.backlog import Backlog
from tekhen.sandbox.child.lane import Lane, LaneContext
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.runs import Run
from tekhen.sandbox.child.scheduler import Scheduler
from tekhen.sandbox.queues import get_within

_WATCH_EVERY_S = 0.05
_IDLE_S = 5.0
# A program's last lane has its code compiled, which for a large bundle takes as long as twenty runs.
_LAST_LANE_IDLE_S, _KEPT_PROGRAMS = 300.0, 16
_RECONSIDER_S, _STALLED_S = 0.005, 0.05
# V8 lets each heap gather megabytes of garbage, which adds up over many lanes.
_TIDY_AFTER_RUNS, _MANY_LANES = 100, 8
# With this many requests queued and none ending for this long, handlers are blocked and not just many.
_PILE_UP_RUNS, _PILE_UP_S = 16, 0.25


@dataclass
class _Group:
    """Runs, and the lanes that can take any of them."""

    # Frozen lanes are for all programs. One that may modify built-ins has lanes to itself, since code
    # that runs inside the prelude's calls could leave there what restoring does not find.
    program_key: int | None
    queued: Backlog = field(default_factory=Backlog)
    idle: list[tuple[float, Lane]] = field(default_factory=list)  # the longest idle first
    queue_moved_s: float = 0.0

    def take_queued(self) -> Run:
        self.queue_moved_s = time.monotonic()
        return self.queued.take()


class Pool:
    def __init__(
        self, v8: ctypes.CDLL, settings: messages.Settings, memory: MemoryGuard, scheduler: Scheduler
    ) -> None:
        self._context = LaneContext(
            v8, settings.kind, settings.heap_limit_bytes, memory, scheduler, self._wake_watcher, self._release
        )
        self._cores = settings.cores
        self._scheduler = scheduler
        self._lock = threading.Lock()
        self._runs: dict[int, Run] = {}
        self._lanes: dict[int, Lane] = {}  # by the number of the run in them
        self._groups: dict[int | None, _Group] = {}
        # For the builder: a lane to shrink, or only a wake-up.
        self._to_build: SimpleQueue[Lane | None] = SimpleQueue()
        self._has_run = threading.Event()
        self._has_trimmed = self._may_trim = False
        self._last_end_s = 0.0
        self._release(Lane(self._context, "frozen"))
        threading.Thread(target=self._build).start()
        threading.Thread(target=self._watch).start()

    def start(self, run: Run) -> None:
        with self._lock:
            self._runs[run.number] = run
        self._scheduler.add(partial(self._place, run))

    def deliver(self, message: messages.Reply) -> None:
        self._scheduler.add(partial(self._hand_over, message))

    def stop(self, number: int) -> None:
        with self._lock:
            if lane := self._lanes.get(number):
                run = self._runs[number]
                run.stop_requested = True
                lane.stop(run)
                return
            if queued := self._runs.pop(number, None):
                self._group(_program_key(queued)).queued.discard(queued)
        self._scheduler.send(messages.Stopped(number))

    def _place(self, run: Run) -> Lane | None:
        with self._lock:
            if run.number not in self._runs:  # It was stopped.
                return None
            group = self._group(_program_key(run))
            if group.idle:
                lane = group.idle.pop()[1]
                self._assign(run, lane)
                return lane
            group.queued.add(run)
            if len(group.queued) == 1:
                group.queue_moved_s = time.monotonic()
                self._to_build.put(None)
            return None

    def _hand_over(self, message: messages.Reply) -> Lane | None:
        lane = self._lanes.get(message.run)
        woken = lane if lane is not None and lane.is_parked else None
        if run := self._runs.get(message.run):
            run.inbox.put(message)
        return woken

    def _group(self, program_key: int | None) -> _Group:
        if program_key not in self._groups:
            self._groups[program_key] = _Group(program_key)
        return self._groups[program_key]

    def _assign(self, run: Run, lane: Lane) -> None:
        self._lanes[run.number] = lane
        lane.start(run)

    def _release(self, lane: Lane) -> None:
        with self._lock:
            run, reusable = lane.release()
            if run is not None:
                del self._runs[run.number], self._lanes[run.number]
                self._last_end_s = time.monotonic()
            group = self._group(lane.program_key)
            is_crowded = len(self._lanes) >= _MANY_LANES or self._context.memory.is_short
            if reusable and lane.runs_since_shrink >= _TIDY_AFTER_RUNS and is_crowded:
                self._to_build.put(lane)
            elif reusable and group.queued:
                self._assign(group.take_queued(), lane)
            elif reusable:
                group.idle.append((time.monotonic(), lane))
                self._wake_watcher()
            has_paused = run is not None and lane.run is None
        if run is not None and run.stop_requested:
            self._scheduler.send(messages.Stopped(run.number))
        if has_paused:
            self._scheduler.on_paused(lane)

    def _build(self) -> None:
        """Builds one lane at a time, so that a burst of short runs shares the few that exist."""
        wait_s: float | None = None
        while True:
            with suppress(Empty):
                if lane := get_within(self._to_build, wait_s):
                    lane.shrink()
                    self._release(lane)
            with self._lock:
                waiting = [group for group in self._groups.values() if group.queued]
            wait_s = _RECONSIDER_S if waiting else None
            for group in filter(self._lacks_lanes, waiting):
                self._build_for(group)
                wait_s = 0

    def _lacks_lanes(self, group: _Group) -> bool:
        """While the queue moves and every core has a run, another lane would only cost time and memory."""
        with self._lock:
            is_stalled = time.monotonic() - group.queue_moved_s > _STALLED_S
            lanes = (lane for lane in self._lanes.values() if lane.program_key == group.program_key)
            return bool(group.queued) and (
                is_stalled or sum(lane.may_come_free_soon for lane in lanes) < self._cores
            )

    def _build_for(self, group: _Group) -> None:
        key, is_stalled = group.program_key, time.monotonic() - self._last_end_s > _PILE_UP_S
        if not (self._context.kind == "webhook" and len(group.queued) > _PILE_UP_RUNS and is_stalled):
            return self._release(Lane(self._context, "frozen" if key is None else "restored", key))
        # Preparing for reuse is most of a lane's cost, and is useful only if the lane is used again.
        lane = Lane(self._context, "never", key)
        with self._lock:
            if group.queued:
                self._assign(group.take_queued(), lane)
            else:
                lane.retire()

    def _wake_watcher(self) -> None:
        if not self._has_run.is_set():
            self._has_run.set()

    def _watch(self) -> None:
        while True:
            timeout_s = _IDLE_S if self._may_trim or self._has_trimmed else None
            if not self._has_run.wait(timeout_s) and self._has_trimmed:
                self._has_trimmed = False
                self._context.memory.release_unused()
            time.sleep(_WATCH_EVERY_S)
            self._has_run.clear()
            self._check_lanes(time.monotonic())

    def _check_lanes(self, now: float) -> None:
        self._context.memory.check()
        with self._lock:
            lanes = list(self._lanes.values())
            self._trim(now)
        for lane in lanes:
            if lane.watch(now):
                self._has_run.set()

    def _trim(self, now: float) -> None:
        """One frozen lane stays for ever, and the last lane of each recent program for a while."""
        own = [group for group in self._groups.values() if group.program_key is not None and group.idle]
        own.sort(key=lambda group: group.idle[-1][0], reverse=True)
        is_short = self._context.memory.is_short
        for rank, group in enumerate(own):
            if is_short or rank >= _KEPT_PROGRAMS or now - group.idle[-1][0] > _LAST_LANE_IDLE_S:
                while group.idle:
                    self._retire_idlest(group)
        for group in self._groups.values():
            while len(group.idle) > 1 and now - group.idle[0][0] > _IDLE_S:
                self._retire_idlest(group)
        self._groups = {key: group for key, group in self._groups.items() if group.idle or group.queued}
        self._may_trim = any(key is not None or len(group.idle) > 1 for key, group in self._groups.items())

    def _retire_idlest(self, group: _Group) -> None:
        group.idle.pop(0)[1].retire()
        self._has_trimmed = True


def _program_key(run: Run) -> int | None:
    return run.loaded.key if run.loaded.program.needs_own_realm else None
