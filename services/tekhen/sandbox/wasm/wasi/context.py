"""What the host holds for one attempt, and how its component waits."""

import itertools
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from tekhen.sandbox import messages
from tekhen.sandbox.child.fetches import Fetches
from tekhen.sandbox.http import HttpRequest
from tekhen.sandbox.queues import get_within
from tekhen.sandbox.wasm import traps
from tekhen.sandbox.wasm.wasi.console import Console

OPEN_HANDLES = 10_000

# The messages cost more than a shorter wait is worth.
_REPORTED_WAIT_S = 0.02
_LONGEST_WAIT_S = 3600


class Resource:
    def drop(self) -> None:
        """The component has given up its handle."""


class Context:
    """Only `stop` and `inbox` are for other threads."""

    def __init__(
        self, start: messages.StartWasm, memory_bytes: int | None, send: Callable[[messages.Report], None]
    ) -> None:
        self.env = start.env
        self.memory_bytes = memory_bytes
        self.console = Console(start.run, start.min_log_level, send)
        self.handles: dict[int, Any] = {}
        self.inbox: SimpleQueue[messages.Fetched | messages.Answered | None] = SimpleQueue()
        self.is_stopped = False
        self.fault: Exception | None = None  # why a host function trapped
        self._run, self._send = start.run, send
        self._numbers = itertools.count(1)
        self._fetches = Fetches(send)
        self._on_fetched: dict[int, Callable[[messages.Fetched], None]] = {}
        self._held_bytes = 0

    def stop(self) -> None:
        self.is_stopped = True
        self.inbox.put(None)

    def check_stopped(self) -> None:
        if self.is_stopped:
            raise traps.Stopped

    def close(self) -> None:
        self.console.flush()
        self.handles.clear()
        self._on_fetched.clear()
        self._fetches = Fetches(self._send)
        self.fault = None

    def add_handle(self, resource: object) -> int:
        if len(self.handles) >= OPEN_HANDLES:
            raise traps.Trap(f"the component holds more than {OPEN_HANDLES} open handles")
        number = next(self._numbers)
        self.handles[number] = resource
        return number

    def drop_handle(self, number: int) -> None:
        self.handles.pop(number).drop()

    def hold(self, size: int) -> None:
        """Counts bytes outside the component's memory. They have the same limit as it has."""
        self._held_bytes += size
        if size > 0 and self.memory_bytes is not None and self._held_bytes > self.memory_bytes:
            raise traps.OutOfMemory

    def hold_while_alive(self, owner: object, size: int) -> None:
        weakref.finalize(owner, self.hold, -size)
        self.hold(size)

    def fetch(self, request: HttpRequest, on_fetched: Callable[[messages.Fetched], None]) -> int:
        number = next(self._numbers)
        self._on_fetched[number] = on_fetched
        self._fetches.start(messages.FetchWanted(self._run, number, request))
        return number

    def abort_fetch(self, number: int) -> None:
        if self._on_fetched.pop(number, None):
            self._fetches.abort(messages.FetchAborted(self._run, number))

    def wait_for_permit(self) -> None:
        self._ask(messages.Delayed(self._run))

    def take_replies(self) -> bool:
        """Whether there were any. It does not wait."""
        while not self.inbox.empty():
            self._receive(0)
        has_taken = False
        while fetched := self._fetches.take():
            self._on_fetched.pop(fetched.fetch)(fetched)
            has_taken = True
        return has_taken

    def wait(self, until_ns: float) -> None:
        """Returns at that time of the monotonic clock, or sooner if a reply has come."""
        if self.take_replies():
            return
        self.console.flush()
        wait_s = min((until_ns - time.monotonic_ns()) / 1e9, _LONGEST_WAIT_S)
        if not self._receive(min(wait_s, _REPORTED_WAIT_S)) and wait_s > _REPORTED_WAIT_S:
            self._send(messages.Waiting(self._run))
            self._receive(wait_s - _REPORTED_WAIT_S)
            self._ask(messages.Woken(self._run))

    def _ask(self, question: messages.Delayed | messages.Woken) -> None:
        self._send(question)
        while isinstance(reply := self.inbox.get(), messages.Fetched):
            self._fetches.arrive(reply)
        self.check_stopped()

    def _receive(self, timeout_s: float) -> bool:
        try:
            reply = get_within(self.inbox, max(0, timeout_s))
        except Empty:
            return False
        self.check_stopped()
        if isinstance(reply, messages.Fetched):
            self._fetches.arrive(reply)
        return True
