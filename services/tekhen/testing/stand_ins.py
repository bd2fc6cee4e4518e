"""Python functions in the place of activities."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tekhen.formats.catalog import Function
from tekhen.formats.events import Attempt, Ending, RetryWish, Returned
from tekhen.formats.values import Arm, Failure
from tekhen.sandbox.child.results import checked_result
from tekhen.testing.activity import Permanent, RetryAfter, running_attempt
from tekhen.testing.errors import Thrown


class StandIn:
    def __init__(self, function: Function, python: Callable[..., Any], faults: list[BaseException]) -> None:
        """Whatever `python` raises other than `Thrown` is a fault of the test, and goes into `faults`."""
        self._signature = function.signature
        self._python = python
        self._faults = faults

    async def __call__(self, attempt: Attempt) -> Ending:
        ended: Future[Ending] = Future()
        ended.set_running_or_notify_cancel()
        # A pool's thread that never returns would keep pytest from exiting.
        threading.Thread(target=lambda: ended.set_result(self._run(attempt)), daemon=True).start()
        return await asyncio.wrap_future(ended)

    def _run(self, attempt: Attempt) -> Ending:
        arm: Arm
        retry: RetryWish = None
        running_attempt.set(attempt)
        try:
            try:
                arm, value = "ok", self._python(*json.loads(attempt.params))
                if inspect.iscoroutine(value):
                    value = asyncio.run(value)
            except Thrown as thrown:
                arm, value = "err", thrown.value
                if isinstance(thrown, Permanent | RetryAfter):
                    retry = thrown.when if isinstance(thrown, RetryAfter) else "never"
            result = checked_result(self._signature, arm, json.dumps(value), "", attempt.value_limit)
            return Returned(result, retry)
        except BaseException as fault:  # pytest.fail raises no Exception
            self._faults.append(fault)
            return Returned(Failure("uncategorized", repr(fault)))
