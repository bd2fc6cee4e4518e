"""V8, through the private C interface of mini-racer. No other file touches that interface.

The library is loaded without its Python package, whose imports would double a process's start-up time.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_size_t, c_uint8, c_uint64, c_void_p
from importlib.util import find_spec
from queue import SimpleQueue

from tekhen.sandbox.child.v8_api import api_of

_Callback = ctypes.CFUNCTYPE(None, c_uint64, c_void_p)
_SIGNATURES = {
    "mr_init_v8": (None, [c_char_p, c_char_p]),
    "mr_init_context": (c_uint64, [_Callback]),
    "mr_free_context": (None, [c_uint64]),
    "mr_eval": (c_uint64, [c_uint64, c_void_p, c_uint64]),
    "mr_call_function": (c_uint64, [c_uint64, c_void_p, c_void_p, c_void_p, c_uint64]),
    "mr_cancel_task": (None, [c_uint64, c_uint64]),
    "mr_alloc_string_val": (c_void_p, [c_uint64, c_char_p, c_uint64, c_uint8]),
    "mr_free_value": (None, [c_uint64, c_void_p]),
    "mr_get_object_item": (c_void_p, [c_uint64, c_void_p, c_void_p]),
    "mr_make_js_callback": (c_void_p, [c_uint64, c_uint64]),
    "mr_low_memory_notification": (None, [c_uint64]),
    "mr_set_hard_memory_limit": (None, [c_uint64, c_size_t]),
    "mr_set_soft_memory_limit": (None, [c_uint64, c_size_t]),
    "mr_hard_memory_limit_reached": (c_bool, [c_uint64]),
}
_INTEGER, _STRING, _FIRST_EXCEPTION = 3, 5, 200
_ANSWER, _HOST_CALL, _TURN_ENDED, _CLOSING, _INSIDE = range(5)
_TERMINATE_EVERY_S = 0.005


class _Value(ctypes.Structure):
    _layout_ = "ms"
    _pack_ = 1
    _fields_ = (("content", ctypes.c_int64), ("length", c_size_t), ("type", c_uint8))


class ScriptError(Exception):
    """A script did not compile, or threw. The text is V8's report."""


def load(flags: list[str]) -> ctypes.CDLL:
    """Starts V8. Call it once, and never fork afterwards."""
    package = find_spec("py_mini_racer")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("mini-racer is not installed")
    folder = os.path.dirname(package.origin)
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(os.path.join(folder, f"libmini_racer.{suffix}"))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.mr_init_v8(" ".join(flags).encode(), os.fsencode(os.path.join(folder, "icudtl.dat")))
    return library


class Isolate:
    """One JavaScript heap, with a thread of its own that runs its code and its callbacks.

    Code runs in *turns*. Promise jobs run between turns, and are drained before the next one.
    """

    def __init__(self, library: ctypes.CDLL, heap_limit_bytes: int | None = None) -> None:
        self._v8 = library
        self._answers: SimpleQueue[int] = SimpleQueue()
        # Keeps a cancel from overtaking its task's id, and any call from overlapping the close.
        self._lock = threading.Lock()
        self._closed = False
        self._has_no_tasks = threading.Event()
        self._task = 0
        self._thread: int | None = None
        self._callback = _Callback(self._on_callback)
        self._context = library.mr_init_context(self._callback)
        if heap_limit_bytes is not None:
            # The limit counts garbage too, so collect harder well before it.
            library.mr_set_soft_memory_limit(self._context, heap_limit_bytes // 2)
            library.mr_set_hard_memory_limit(self._context, heap_limit_bytes)
        self.call_inside(self._note_address)

    def _note_address(self) -> None:
        self._address = api_of(self._v8).current_isolate()

    def evaluate(self, source: str) -> int:
        """Returns a handle that lasts as long as the isolate."""
        text = self._string(source)
        self._v8.mr_eval(self._context, text, _ANSWER)
        try:
            return self._answer()
        finally:
            self._v8.mr_free_value(self._context, text)

    def call_inside(self, function: Callable[[], None]) -> None:
        """Calls it on the isolate's thread, where V8's own interface can be used, and waits for that."""
        self._inside = function
        self._v8.mr_eval(self._context, self._string("0"), _INSIDE)
        self._answer()

    def install(
        self, source: str, on_host_call: Callable[[], None], on_turn_ended: Callable[[int | None], None]
    ) -> memoryview:
        """Calls the function `source` with the host callback as `this`, and returns the mailbox.

        The function returns `{turn, mailbox}`. The callback blocks JavaScript until `on_host_call`
        returns. `on_turn_ended` gets the integer that `turn` returned, or None if it did not return.
        """
        self._on_host_call, self._on_turn_ended = on_host_call, on_turn_ended
        self._no_arguments = self.evaluate("[]")
        notify_host = self._v8.mr_make_js_callback(self._context, _HOST_CALL)
        self._v8.mr_call_function(
            self._context, self.evaluate(source), notify_host, self._no_arguments, _ANSWER
        )
        installed = self._answer()
        self._turn = self._v8.mr_get_object_item(self._context, installed, self._string("turn"))
        mailbox = _Value.from_address(
            self._v8.mr_get_object_item(self._context, installed, self._string("mailbox"))
        )
        return memoryview((ctypes.c_char * mailbox.length).from_address(mailbox.content)).cast("B")

    def queue_turn(self) -> None:
        with self._lock:
            if not self._closed:
                nothing = self._no_arguments
                self._task = self._v8.mr_call_function(
                    self._context, self._turn, nothing, nothing, _TURN_ENDED
                )

    def cancel_turn(self) -> None:
        """Only for `on_host_call`, inside a turn: at any other time it would miss, or hit the next turn."""
        with self._lock:
            if not self._closed:
                self._v8.mr_cancel_task(self._context, self._task)

    def shrink(self) -> None:
        """Collects all garbage and gives unused pages back. Not for the isolate's own thread."""
        with self._lock:
            if not self._closed:
                self._v8.mr_low_memory_notification(self._context)

    def is_out_of_memory(self) -> bool:
        with self._lock:
            return not self._closed and bool(self._v8.mr_hard_memory_limit_reached(self._context))

    def close(self) -> None:
        """Terminates any running code and waits for that, which uninterruptible code can make endless."""
        with self._lock:
            self._closed = True
        self._v8.mr_eval(self._context, self._string("0"), _CLOSING)
        # The library frees a context without waiting for its tasks. One that has just begun then crashes.
        terminate = api_of(self._v8).terminate
        terminate(self._address)
        while not self._has_no_tasks.wait(_TERMINATE_EVERY_S):
            terminate(self._address)  # Each call ends only one turn, or one run of promise jobs.
        self._v8.mr_free_context(self._context)
        # These refer back to this object, and would keep it until a full collection.
        for name in ("_callback", "_on_host_call", "_on_turn_ended"):
            vars(self).pop(name, None)

    def _string(self, text: str) -> int:
        data = text.encode()
        return int(self._v8.mr_alloc_string_val(self._context, data, len(data), _STRING))

    def _answer(self) -> int:
        handle = self._answers.get()
        value = _Value.from_address(handle)
        if value.type >= _FIRST_EXCEPTION:
            raise ScriptError(ctypes.string_at(value.content, value.length).decode(errors="replace"))
        return handle

    def _on_callback(self, reason: int, handle: int) -> None:
        if reason == _ANSWER:
            self._answers.put(handle)
        elif reason == _INSIDE:
            vars(self).pop("_inside")()
            self._answers.put(handle)
        elif reason == _CLOSING:
            if self._thread == threading.get_ident():
                ctypes.pythonapi.PyGILState_Release(0)
            self._has_no_tasks.set()
        elif reason == _HOST_CALL:
            self._free(handle)
            self._on_host_call()
        elif not self._closed:
            if self._thread is None:
                # Otherwise Python builds and tears down a thread state for each callback.
                self._thread = threading.get_ident()
                ctypes.pythonapi.PyGILState_Ensure()
            value = _Value.from_address(handle)
            returned = value.content if value.type == _INTEGER else None
            self._free(handle)
            self._on_turn_ended(returned)

    def _free(self, handle: int) -> None:
        with self._lock:
            if not self._closed:
                self._v8.mr_free_value(self._context, handle)
