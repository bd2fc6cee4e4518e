"""Shortens the way to a sandbox and back while one run at a time crosses, as in a chain of steps.

Such a run's message is written at once, since no other will share the write. The event loop then polls
for the answer, since waking a core that has gone to sleep takes longer than most steps compute.
"""

import asyncio
import time

from tekhen.scheduling.cores import usable_cores

_LONGEST_POLL_S = 0.0005
# So many runs must have crossed alone since one was not, or since a poll was in vain.
_LONE_CROSSINGS = 3


class Polling:
    """One for all processes of a sandbox, as a run in any of them needs the core that polling would take."""

    def __init__(self) -> None:
        self._has_spare_core = usable_cores() >= 2
        self._awaits_answer = self._is_polling = False
        self._lone_crossings = 0
        self._poll_until_s = 0.0

    @property
    def _is_alone(self) -> bool:
        return self._lone_crossings > _LONE_CROSSINGS

    def note_message(self) -> bool:
        """Returns whether it is to be written at once."""
        self._lone_crossings = 0 if self._awaits_answer else self._lone_crossings + 1
        self._awaits_answer = True
        if not self._is_alone:
            return False
        self._poll_until_s = time.monotonic() + _LONGEST_POLL_S
        if self._has_spare_core and not self._is_polling:
            self._poll()
        return True

    def note_answer(self) -> None:
        self._awaits_answer = False

    def _poll(self) -> None:
        """A loop that has a callback pending looks at its pipes without sleeping."""
        self._is_polling = self._awaits_answer and self._is_alone
        if self._is_polling and time.monotonic() > self._poll_until_s:
            self._is_polling, self._lone_crossings = False, 0
        if self._is_polling:
            asyncio.get_running_loop().call_soon(self._poll)
