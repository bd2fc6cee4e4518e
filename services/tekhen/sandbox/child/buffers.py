"""Holds one isolate's ArrayBuffers, which lie outside its heap, to a limit of their own."""

import threading
from collections.abc import Callable

from tekhen.sandbox.child import v8_api
from tekhen.sandbox.child.v8_api import V8Api


class BufferLimit:
    """Create it on the isolate's thread, and keep it until that closes.

    V8 collects garbage whenever its buffers have grown by much, even in code that makes no host call.
    """

    def __init__(self, api: V8Api, limit_bytes: int, on_exceeded: Callable[[], None]) -> None:
        self.is_enforced = True
        self.is_exceeded = False
        self._api = api
        self._isolate = api.current_isolate()
        self._limit_bytes = limit_bytes
        self._on_exceeded = on_exceeded
        self._is_collecting = False
        self._lock = threading.Lock()
        self._final_bytes: int | None = None
        self._callback = v8_api.CollectionCallback(self._on_collected)
        api.after_collection(self._isolate, self._callback, v8_api.MARK_SWEEP)

    def excess_bytes(self) -> int:
        """All that the buffers hold if that is over the limit, and otherwise 0. For any thread."""
        with self._lock:
            held = self._api.external_bytes(self._isolate) if self._final_bytes is None else self._final_bytes
        return held if held > self._limit_bytes and self.is_enforced else 0

    def check(self) -> None:
        """For the isolate's thread."""
        if (
            self.is_exceeded
            or self._is_collecting
            or self._final_bytes is not None
            or not self.excess_bytes()
        ):
            return
        # The count includes garbage, even after a collection that ran in steps.
        self._is_collecting = True
        self._api.collect_all(self._isolate)
        self._is_collecting = False
        if self.excess_bytes():
            self.is_exceeded = True
            self._on_exceeded()

    def stop_counting(self) -> None:
        """Before the isolate closes."""
        with self._lock:
            self._final_bytes = self._api.external_bytes(self._isolate)

    def forget(self) -> None:
        """Once the isolate has closed. These refer back to this object and to its owner."""
        del self._callback, self._on_exceeded

    def _on_collected(self, isolate: int, _kind: int, _flags: int) -> None:
        self.check()
        if self.is_exceeded or self._final_bytes is not None:
            # Closing the isolate takes a moment, in which the code could map gigabytes more.
            self._api.terminate(isolate)
