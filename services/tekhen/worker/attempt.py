"""One attempt of an activity, from its accepted start to its reported end."""

import asyncio
from collections import deque
from collections.abc import Sequence

from tekhen.core import ids
from tekhen.core.events import AttemptEnded, AttemptLogged, Ending, Interrupted
from tekhen.core.queries import HoldLease
from tekhen.core.values import HttpTrace, Logged, LogLine
from tekhen.log import envelopes
from tekhen.log.protocol import Log, Owners
from tekhen.log.retry import until_answered

# Most attempts end sooner than this, and then cost no lease renewal and no event for their log lines.
_SHORT_ATTEMPT_S = 0.05
_SLOW_REPORT_S = 0.5
_CHARS_PER_EVENT = 64 << 10
_LINES_PER_EVENT = 500


class RunningAttempt:
    def __init__(self, log: Log, owners: Owners, activity_id: str, run_id: str) -> None:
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

    async def attend(self, code: asyncio.Task[Ending]) -> Ending:
        """Waits for the code to end, and stops it if the owner refuses its lease."""
        try:
            await asyncio.wait([code], timeout=_SHORT_ATTEMPT_S)
            if not code.done():
                async with asyncio.TaskGroup() as tasks:
                    chores = [
                        tasks.create_task(self._hold_lease(code)),
                        tasks.create_task(self._send_lines()),
                    ]
                    await asyncio.wait([code])
                    for chore in chores:
                        chore.cancel()
        finally:
            code.cancel()
        return Interrupted("its worker stopped it") if code.cancelled() else code.result()

    async def _hold_lease(self, code: asyncio.Task[Ending]) -> None:
        await self._renew_until_refused(after_s=0)
        code.cancel()

    async def _renew_until_refused(self, *, after_s: float) -> None:
        await asyncio.sleep(after_s)
        renewal = HoldLease(self._id, self._run_id)
        while await until_answered(lambda: self._owners.ask(self._partition, renewal)):
            pass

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

    async def report(self, ending: Ending, traces: tuple[HttpTrace, ...]) -> None:
        """Keeps the lease meanwhile, or finished work would be repeated whenever the log is slow."""
        async with asyncio.TaskGroup() as tasks:
            holding = tasks.create_task(self._renew_until_refused(after_s=_SLOW_REPORT_S))
            while len(lines := self._next_lines()) < len(self._unsent):
                await self._send(lines)
            await self._append(AttemptEnded(self._id, self._run_id, ending, self._lines_sent, lines, traces))
            holding.cancel()

    async def _append(self, event: AttemptLogged | AttemptEnded) -> None:
        """These need no verdict, so they need no owner either."""
        payload = envelopes.encode(event)
        await until_answered(lambda: self._inbox.append(payload))
