"""The lanes of one process: building them, handing them runs, watching and trimming them."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from tekhen.sandbox import messages
from tekhen.sandbox.child.backlog import Backlog
from tekhen.sandbox.child.lane import Lane, LaneContext
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.runs import Run

_WATCH_EVERY_S = 0.05
_IDLE_S = 5.0
_RECONSIDER_S, _STALLED_S = 0.005, 0.05
# V8 lets each heap gather megabytes of garbage, which adds up over many lanes.
_TIDY_AFTER_RUNS, _MANY_LANES = 100, 8
_CORES = os.cpu_count() or 1
# With this many requests queued and none ending for this long, handlers are blocked and not just many.
_PILE_UP_RUNS, _PILE_UP_S = 16, 0.25


class Pool:
    def __init__(
        self,
        v8: ctypes.CDLL,
        kind: messages.Kind,
        heap_limit_bytes: int | None,
        memory: MemoryGuard,
        send: Callable[[messages.ToParent], None],
    ) -> None:
        self._context = LaneContext(
            v8, kind, heap_limit_bytes, memory, send, self._wake_watcher, self._release
        )
        self._lock = threading.Lock()
        self._runs: dict[int, Run] = {}
        self._lanes: dict[int, Lane] = {}  # by the number of the run in them
        self._queued = Backlog()  # any frozen lane will do for these
        self._idle: list[tuple[float, Lane]] = []  # the longest idle first
        # For the builder: a run that needs a lane of its own, a lane to shrink, or only a wake-up.
        self._to_build: SimpleQueue[Run | Lane | None] = SimpleQueue()
        self._has_run = threading.Event()
        self._has_trimmed = False
        self._last_end_s = self._queue_moved_s = 0.0
        self._release(Lane(self._context, frozen=True))
        threading.Thread(target=self._build).start()
        threading.Thread(target=self._watch).start()

    def start(self, run: Run) -> None:
        with self._lock:
            self._runs[run.number] = run
            if run.loaded.program.needs_own_realm:
                self._to_build.put(run)
            elif self._idle:
                self._assign(run, self._idle.pop()[1])
            else:
                self._queued.add(run)
                if len(self._queued) == 1:
                    self._queue_moved_s = time.monotonic()
                    self._to_build.put(None)

    def deliver(self, message: messages.Reply) -> None:
        if run := self._runs.get(message.run):
            run.inbox.put(message)

    def stop(self, number: int) -> None:
        with self._lock:
            if lane := self._lanes.get(number):
                run = self._runs[number]
                run.stop_requested = True
                lane.stop(run)
                return
            if queued := self._runs.pop(number, None):
                self._queued.discard(queued)
        self._context.send(messages.Stopped(number))

    def _take_queued(self) -> Run:
        self._queue_moved_s = time.monotonic()
        return self._queued.take()

    def _assign(self, run: Run, lane: Lane) -> None:
        self._lanes[run.number] = lane
        lane.start(run)

    def _release(self, lane: Lane) -> None:
        with self._lock:
            run, reusable = lane.release()
            if run is not None:
                del self._runs[run.number], self._lanes[run.number]
                self._last_end_s = time.monotonic()
            if reusable and lane.runs_since_shrink >= _TIDY_AFTER_RUNS and len(self._lanes) >= _MANY_LANES:
                self._to_build.put(lane)
            elif reusable and self._queued:
                self._assign(self._take_queued(), lane)
            elif reusable:
                self._idle.append((time.monotonic(), lane))
                self._wake_watcher()
        if run is not None and run.stop_requested:
            self._context.send(messages.Stopped(run.number))

    def _build(self) -> None:
        """Builds one lane at a time, so that a burst of short runs shares the few that exist."""
        wait_s: float | None = None
        while True:
            with suppress(Empty):
                match self._to_build.get(timeout=wait_s):
                    case Run() as run if run.number in self._runs:
                        self._give_single_use(Lane(self._context, frozen=False), run)
                    case Lane() as lane:
                        lane.shrink()
                        self._release(lane)
            if self._lacks_lanes():
                self._build_for_queue()
                wait_s = 0
            else:
                wait_s = _RECONSIDER_S if self._queued else None

    def _lacks_lanes(self) -> bool:
        """While the queue moves and every core has a run, another lane would only cost time and memory."""
        with self._lock:
            is_stalled = time.monotonic() - self._queue_moved_s > _STALLED_S
            return bool(self._queued) and (
                is_stalled or sum(lane.may_come_free_soon for lane in self._lanes.values()) < _CORES
            )

    def _is_queue_stalled(self) -> bool:
        is_stalled = time.monotonic() - self._last_end_s > _PILE_UP_S
        return self._context.kind == "webhook" and len(self._queued) > _PILE_UP_RUNS and is_stalled

    def _build_for_queue(self) -> None:
        if self._is_queue_stalled():
            # Freezing is most of a lane's cost, and is useful only if the lane is used again.
            self._give_single_use(Lane(self._context, frozen=False))
        else:
            self._release(Lane(self._context, frozen=True))

    def _give_single_use(self, lane: Lane, run: Run | None = None) -> None:
        """Gives a lane that serves only once to the run, or else to the next in the queue."""
        with self._lock:
            if run is None and self._queued:
                run = self._take_queued()
            if run is not None and run.number in self._runs:
                self._assign(run, lane)
            else:
                lane.retire()

    def _wake_watcher(self) -> None:
        if not self._has_run.is_set():
            self._has_run.set()

    def _watch(self) -> None:
        while True:
            timeout_s = _IDLE_S if len(self._idle) > 1 or self._has_trimmed else None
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
            while len(self._idle) > 1 and now - self._idle[0][0] > _IDLE_S:
                self._idle.pop(0)[1].retire()
                self._has_trimmed = True
        for lane in lanes:
            if lane.watch(now):
                self._has_run.set()
