"""Turns SIGINT and SIGTERM into an orderly stop, and limits the time that a stop may take."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable

STOP_WITHIN_S = 20.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopLimit:
    """Ends a process whose stop hangs. Faust's tasks ignore cancellation, and asyncio would wait for ever."""

    def __init__(self) -> None:
        self.has_node_stopped = False
        self._timer: threading.Timer | None = None

    def start(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(STOP_WITHIN_S, self._exit)
            self._timer.daemon = True
            self._timer.start()

    def _exit(self) -> None:
        if not self.has_node_stopped:
            message = (
                "The node did not stop within %g s, so it ends now. Nothing that it acknowledged is lost"
            )
            logging.getLogger("tekhen.server").error(message, STOP_WITHIN_S)
        os._exit(0 if self.has_node_stopped else 1)


def on_stop_signal(stop: Callable[[], object], limit: StopLimit) -> None:
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        limit.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in _SIGNALS:
        signal.signal(number, handle)
