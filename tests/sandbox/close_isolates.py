"""Prints what one of these functions gives for each turn's code. V8 needs a process of its own."""

import json
import os
import queue
import sys
import threading

from tekhen.sandbox.child import v8
from tekhen.sandbox.child.buffers import BufferLimit
from tekhen.sandbox.child.v8_api import api_of

SOURCE = (
    "(function () {{ const started = this; return {{ mailbox: new ArrayBuffer(8), turn() {{ {} }} }}; }})"
)


class CountingLibrary:
    def __init__(self, library):
        self._library, self._handle = library, library._handle
        self._begun, self._ended = [], []
        self.left_when_freed = None

    def __getattr__(self, name):
        if name in ("mr_eval", "mr_call_function"):
            self._begun.append(name)
        elif name == "mr_free_context":
            self.left_when_freed = len(self._begun) - len(self._ended)
        return getattr(self._library, name)

    def mr_init_context(self, callback):
        def counting(reason, handle):
            if reason != v8._HOST_CALL:
                self._ended.append(reason)
            callback(reason, handle)

        self._callback = v8._Callback(counting)
        return self._library.mr_init_context(self._callback)


def tasks_left(library, turn):
    counting, started = CountingLibrary(library), threading.Event()
    isolate = v8.Isolate(counting)
    isolate.install(SOURCE.format(turn), started.set, lambda _: None)
    for _ in range(2):  # The second may be queued behind the first, or behind its promise jobs.
        isolate.queue_turn()
    started.wait()
    isolate.close()
    return counting.left_when_freed


def host_calls(library, turn):
    """The close terminates the turn, and leaves its promise jobs to the limit on buffers."""
    v8._TERMINATE_EVERY_S = None
    isolate, limits, calls = v8.Isolate(library), [], queue.SimpleQueue()
    isolate.call_inside(lambda: limits.append(BufferLimit(api_of(library), 1 << 20, lambda: None)))
    isolate.install(SOURCE.format(turn), lambda: calls.put(None), lambda _: None)
    isolate.queue_turn()
    calls.get()
    limits[0].stop_counting()
    isolate.close()
    return 1 + calls.qsize()


if __name__ == "__main__":
    loaded = v8.load(["--single-threaded"])
    print(json.dumps([globals()[sys.argv[1]](loaded, turn) for turn in sys.argv[2:]]), flush=True)
    os._exit(0)
