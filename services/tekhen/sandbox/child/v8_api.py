"""The parts of V8's own C++ interface that mini-racer's library exports but does not wrap.

A *local* is the address of a slot that holds an object's address. It lasts until V8's callback returns.
Unless noted, these are for an isolate's own thread, inside a callback.
"""

import ctypes
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int, c_int64, c_uint32, c_void_p
from functools import cache
from typing import Any

MARK_SWEEP = 4  # a kind of collection
REJECTED_WITHOUT_HANDLER, HANDLER_ADDED = 0, 1


class RejectMessage(ctypes.Structure):
    _fields_ = (("promise", c_void_p), ("event", c_int), ("reason", c_void_p))


RejectCallback = CFUNCTYPE(None, RejectMessage)
CollectionCallback = CFUNCTYPE(None, c_void_p, c_int, c_int)


class V8Api:
    def __init__(self, library: ctypes.CDLL) -> None:
        def bind(name: str, result: Any, *arguments: Any, is_slow: bool = False) -> Any:
            # A quick call keeps the interpreter's lock, which would take longer to get back.
            return (CFUNCTYPE if is_slow else PYFUNCTYPE)(result, *arguments)((f"_ZN2v8{name}", library))

        isolate = local = context = c_void_p
        self.current_isolate = bind("7Isolate13TryGetCurrentEv", isolate)
        self.current_context = bind("7Isolate17GetCurrentContextEv", context, isolate)
        self.on_reject = bind(
            "7Isolate24SetPromiseRejectCallbackEPFvNS_20PromiseRejectMessageEE", None, isolate, RejectCallback
        )
        self.after_collection = bind(
            "7Isolate21AddGCEpilogueCallbackEPFvPS0_NS_6GCTypeENS_15GCCallbackFlagsEES2_",
            *(None, isolate, CollectionCallback, c_int),
        )
        self.collect_all = bind("7Isolate21LowMemoryNotificationEv", None, isolate, is_slow=True)
        self.terminate = bind("7Isolate18TerminateExecutionEv", None, isolate)  # for any thread
        # It reads one counter, so any thread may call it.
        self.external_bytes = bind(
            "23ExternalMemoryAccounter49GetTotalAmountOfExternalAllocatedMemoryForTestingEPKNS_7IsolateE",
            *(c_int64, isolate),
        )
        # Takes an object's address, and gives a local that lasts as long as the isolate.
        self.keep = bind(
            "12api_internal18GlobalizeReferenceEPNS_8internal7IsolateEm", local, isolate, c_void_p
        )
        self.identity_hash = bind("6Object15GetIdentityHashEv", c_int, local)
        item = (local, context, c_uint32)
        self.get_item = bind("6Object3GetENS_5LocalINS_7ContextEEEj", local, *item)
        self.set_item = bind("6Object3SetENS_5LocalINS_7ContextEEEjNS1_INS_5ValueEEE", None, *item, local)
        self.delete_item = bind("6Object6DeleteENS_5LocalINS_7ContextEEEj", None, *item)


api_of = cache(V8Api)


def address_in(local: int) -> int | None:
    """It holds until the next call that may collect garbage."""
    return c_void_p.from_address(local).value
