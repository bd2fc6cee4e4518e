"""Tells js/rejections.js which promises were rejected and have no handler.

It calls no JavaScript, which would fail for the rejections that a stack overflow causes.
"""

from tekhen.sandbox.child import v8_api
from tekhen.sandbox.child.v8_api import V8Api, address_in


class Rejections:
    """Create it on the isolate's thread, before any promise is rejected, and keep it until that closes."""

    def __init__(self, api: V8Api) -> None:
        self._api = api
        self._isolate = api.current_isolate()
        self._unhandled: int | None = None  # the object to write to
        self.begin_run(is_tracked=True)
        self._callback = v8_api.RejectCallback(self._on_message)
        api.on_reject(self._isolate, self._callback)

    def begin_run(self, *, is_tracked: bool) -> None:
        self._is_tracked = is_tracked
        self._next_index = 0
        self._indexes: dict[int, list[int]] = {}  # by the promise's hash, which others may share

    def forget(self) -> None:
        """Once the isolate has closed. The callback refers back to this object."""
        del self._callback

    def _on_message(self, message: v8_api.RejectMessage) -> None:
        if self._unhandled is None:
            self._unhandled = self._api.keep(self._isolate, address_in(message.reason))
        elif self._is_tracked and message.event == v8_api.REJECTED_WITHOUT_HANDLER:
            self._add(message.promise, message.reason)
        elif self._is_tracked and message.event == v8_api.HANDLER_ADDED:
            self._remove(message.promise)

    def _add(self, promise: int, reason: int) -> None:
        api, index = self._api, self._next_index
        context = api.current_context(self._isolate)
        api.set_item(self._unhandled, context, index, promise)
        api.set_item(self._unhandled, context, index + 1, reason)
        self._indexes.setdefault(api.identity_hash(promise), []).append(index)
        self._next_index += 2

    def _remove(self, promise: int) -> None:
        api = self._api
        context, hash_ = api.current_context(self._isolate), api.identity_hash(promise)
        indexes = self._indexes.pop(hash_, [])
        for index in indexes:
            # There is none while the code is being terminated.
            written = api.get_item(self._unhandled, context, index)
            if written and address_in(written) == address_in(promise):
                api.delete_item(self._unhandled, context, index)
                api.delete_item(self._unhandled, context, index + 1)
                indexes.remove(index)
                break
        if indexes:
            self._indexes[hash_] = indexes
        elif not self._indexes:
            self._next_index = 0
