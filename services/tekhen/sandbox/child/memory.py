"""Bounds the memory that V8's heap limit misses, such as that of ArrayBuffers.

No isolate can be charged for it, so a process over its budget exits, and the server finds the culprit by
running the suspects alone. The kernel's limit lies above the budget and the budget is checked before each
report: a run whose allocation failed because of a neighbour is never heard from.
"""

import ctypes
import os
import resource
import sys
import threading

from tekhen.sandbox.child.v8 import Isolate
from tekhen.sandbox.messages import EXIT_OUT_OF_MEMORY

_PAGE_BYTES = resource.getpagesize()


class MemoryGuard:
    def __init__(self, v8: ctypes.CDLL, budget_bytes: int | None) -> None:
        self.used_bytes = 0  # as of the last check
        self._lock = threading.Lock()
        self._budget_bytes = budget_bytes if sys.platform == "linux" else None
        if self._budget_bytes is None:
            return
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        # An empty isolate maps far more than it touches: thread stacks, and room for machine code.
        first = Isolate(v8)
        before = self._mapped_bytes()
        second = Isolate(v8)
        self._isolate_bytes = self._mapped_bytes() - before
        first.close()
        second.close()
        self._overhead_bytes = self._mapped_bytes()

    def count_isolates(self, change: int) -> None:
        """Call it before creating an isolate, and after closing one."""
        if self._budget_bytes is None:
            return
        with self._lock:
            self._overhead_bytes += change * self._isolate_bytes
            limit = self._overhead_bytes + 2 * self._budget_bytes
            ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
            if ceiling == resource.RLIM_INFINITY or limit < ceiling:
                resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))

    def release_unused(self) -> None:
        """The C library keeps what closed isolates have freed, unless it is asked."""
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def check(self) -> None:
        if self._budget_bytes is None:
            return
        # An isolate may come or go during the reading.
        overhead_bytes = self._overhead_bytes
        self.used_bytes = self._mapped_bytes() - max(overhead_bytes, self._overhead_bytes)
        if self.used_bytes > self._budget_bytes:
            os._exit(EXIT_OUT_OF_MEMORY)

    def _mapped_bytes(self) -> int:
        return int(os.pread(self._statm, 128, 0).split()[5]) * _PAGE_BYTES
