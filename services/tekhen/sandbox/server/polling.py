"""Shortens the way to a sandbox and back while one run at a time crosses, as in a chain of steps.

Such a run's message is written at once, since no other will share the write. The event loop then polls
for the answer, since waking a core that has gone to sleep takes longer than most steps compute.
"""

import asyncio
import os
import time

from tekhen.scheduling.cores import usable_cores

_LONGEST_POLL_S = 0.001
# So many messages are sent as usual after one that was not alone, and after a poll in vain.
_PAUSE_AFTER_OVERLAP, _PAUSE_AFTER_TIMEOUT = 3, 16


class Polling:
    """One for all processes of a sandbox, as a run in any of them needs the core that polling would take."""

    def __init__(self) -> None:
        self._has_spare_core = usable_cores() >= 2
        self._awaits_answer = self._is_polling = False
        self._pause_left = _PAUSE_AFTER_OVERLAP
        self._poll_until_s: float | None = None

    def note_message(self) -> bool:
        """Returns whether it is to be written at once."""
        if self._awaits_answer:
            self._pause_left = max(self._pause_left, _PAUSE_AFTER_OVERLAP)
        self._awaits_answer = True
        if self._pause_left:
            self._pause_left -= 1
            self._poll_until_s = None
            return False
        self._poll_until_s = time.monotonic() + _LONGEST_POLL_S
        if self._has_spare_core and not self._is_polling:
            self._is_polling = True
            asyncio.get_running_loop().call_soon(self._poll)
        return True

    def note_answer(self) -> None:
        self._awaits_answer, self._poll_until_s = False, None

    def _poll(self) -> None:
        """A loop that has a callback pending looks at its pipes without sleeping."""
        if self._poll_until_s is None:
            self._is_polling = False
        elif time.monotonic() > self._poll_until_s:
            self._is_polling, self._pause_left = False, _PAUSE_AFTER_TIMEOUT
        else:
            os.sched_yield()  # The sandbox may have been given this very core.
            asyncio.get_running_loop().call_soon(self._poll)
