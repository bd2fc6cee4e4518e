"""One attempt of an activity, from its accepted start to its reported end."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from tekhen.formats import envelopes, ids
from tekhen.formats.events import AttemptEnded, AttemptLogged, Ending, Interrupted
from tekhen.formats.fold import attempts
from tekhen.formats.values import HttpTrace, Logged, LogLine
from tekhen.log.streams import Log
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import HoldLease, ReadExecution
from tekhen.protocol.retry import until_answered

# Most attempts end sooner than this, and then cost no lease renewal and no event for their log lines.
_SHORT_ATTEMPT_S = 0.05
# A slot is held meanwhile, so an attempt whose owner takes longer is handed back.
_RENEW_PERMIT_WITHIN_S = 2.0
_CHARS_PER_EVENT = 64 << 10
_LINES_PER_EVENT = 500
_STOPPED = Interrupted("its worker stopped it")

# Given where to put its log lines and its traces.
Code = Callable[[Callable[[Sequence[Logged]], None], list[HttpTrace]], Awaitable[Ending]]


class RunningAttempt:
    """It is also the `Permit` of its code."""

    def __init__(
        self, log: Log, owners: Owners, activity_id: str, run_id: str, tasks: asyncio.TaskGroup
    ) -> None:
        self.expires_s = 0.0
        self._is_log_shared = log.is_shared
        self._tasks = tasks
        self._chores: list[asyncio.Task[None]] = []
        self._interruption: asyncio.Timeout | None = None  # while the code runs
        self._is_stopped = False
        self._owners = owners
        self._partition = ids.partition_of(activity_id, log.partitions)
        self._inbox = log.inbox(self._partition)
        self._id = activity_id
        self._run_id = run_id
        self._unsent: deque[Logged] = deque()
        self._lines_sent = 0
        self._has_unsent = asyncio.Event()

    def add_lines(self, lines: Sequence[Logged]) -> None:
        self._unsent.extend(lines)
        self._has_unsent.set()

    def stop(self) -> None:
        """Interrupts the code, or keeps it from starting."""
        if self._interruption is not None and not self._is_stopped:
            self._interruption.reschedule(0)
        self._is_stopped = True

    async def renew(self) -> Interrupted | None:
        """Where no other node can be its owner, every cancellation arrives through `stop`."""
        if self._is_log_shared and not self._is_stopped:
            try:
                async with asyncio.timeout(_RENEW_PERMIT_WITHIN_S):
                    snapshot = await self._owners.ask(self._partition, ReadExecution(self._id))
            except (TimeoutError, Unavailable):
                return Interrupted("its worker could not learn whether it may still begin")
            activity = snapshot.execution if snapshot else None
            if activity is None or activity.cancelling or not attempts.holds_lock(activity, self._run_id):
                return _STOPPED
        self.expires_s = time.monotonic() + _SHORT_ATTEMPT_S
        return _STOPPED if self._is_stopped else None

    async def carry_out(self, code: Code, on_code_ended: Callable[[], None]) -> None:
        """The lease is kept until the end is reported, or a slow log would get finished work repeated."""
        self.expires_s = time.monotonic() + _SHORT_ATTEMPT_S
        slow = asyncio.get_running_loop().call_later(
            _SHORT_ATTEMPT_S, self._begin_chores, asyncio.current_task()
        )
        try:
            traces: list[HttpTrace] = []
            ending = await self._run(code, traces)
            on_code_ended()
            for sending in self._chores[1:]:
                sending.cancel()
            await self._report(ending, tuple(traces))
        finally:
            slow.cancel()
            for chore in self._chores:
                chore.cancel()

    async def hand_back(self, why: Interrupted) -> None:
        await self._report(why, ())

    async def _run(self, code: Code, traces: list[HttpTrace]) -> Ending:
        if self._is_stopped:
            return _STOPPED
        try:
            async with asyncio.timeout(None) as self._interruption:
                return await code(self.add_lines, traces)
        except TimeoutError:
            if self._is_stopped:
                return _STOPPED
            raise
        finally:
            self._interruption = None

    def _begin_chores(self, attempt: asyncio.Task[object] | None) -> None:
        if attempt is None or (attempt.cancelling() and not self._is_stopped):
            return  # The worker is shutting down, and takes no more tasks.
        self._chores.append(self._tasks.create_task(self._hold_lease()))
        if self._interruption is not None:
            self._chores.append(self._tasks.create_task(self._send_lines()))

    async def _hold_lease(self) -> None:
        renewal = HoldLease(self._id, self._run_id)
        while await until_answered(lambda: self._owners.ask(self._partition, renewal)):
            pass
        self.stop()

    async def _send_lines(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            while self._unsent:
                await self._send(self._next_lines())
            await asyncio.sleep(_SHORT_ATTEMPT_S)

    def _next_lines(self) -> tuple[Logged, ...]:
        lines, chars = [], 0
        for line in self._unsent:
            lines.append(line)
            chars += len(line.message if isinstance(line, LogLine) else line.payload)
            if chars >= _CHARS_PER_EVENT or len(lines) == _LINES_PER_EVENT:
                break
        return tuple(lines)

    async def _send(self, lines: tuple[Logged, ...]) -> None:
        event = AttemptLogged(self._id, self._run_id, self._lines_sent, lines)
        await self._append(event)
        # Only now: if this was cancelled they are sent again, and the fold skips what it has.
        self._lines_sent += len(lines)
        for _ in lines:
            self._unsent.popleft()

    async def _report(self, ending: Ending, traces: tuple[HttpTrace, ...]) -> None:
        while len(lines := self._next_lines()) < len(self._unsent):
            await self._send(lines)
        await self._append(AttemptEnded(self._id, self._run_id, ending, self._lines_sent, lines, traces))

    async def _append(self, event: AttemptLogged | AttemptEnded) -> None:
        """These need no verdict, so they need no owner either."""
        payload = envelopes.encode(event)
        await until_answered(lambda: self._inbox.append_ahead(payload))
