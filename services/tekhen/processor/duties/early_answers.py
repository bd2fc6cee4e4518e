"""Finds the early answers whose stub can no longer come, so that they become dead letters at once."""

import asyncio
from collections.abc import Iterable
from functools import partial

from tekhen.formats import ids
from tekhen.formats.events import TimerFired
from tekhen.formats.fold import early_answers
from tekhen.formats.rows import Execution
from tekhen.processor.duties.task_queue import TaskQueue
from tekhen.processor.inbox import Inbox
from tekhen.store.partition import PartitionStore

_SWEEP_S = 0.5
_ROWS_BETWEEN_BREAKS = 500


class EarlyAnswerSweep:
    def __init__(self, store: PartitionStore, inbox: Inbox, errands: TaskQueue) -> None:
        self._store = store
        self._inbox = inbox
        self._errands = errands
        self._id_prefixes = {""}  # A new owner looks at all of them.
        self._has_changes = asyncio.Event()

    def note(self, changed: Iterable[Execution]) -> None:
        """Call it only while answers are waiting."""
        self._id_prefixes.update(ids.root_id(execution.id) for execution in changed)
        self._has_changes.set()

    async def serve(self) -> None:
        while True:
            prefixes, self._id_prefixes = self._id_prefixes, set()
            self._has_changes.clear()
            stub_ids = (
                stub_id for prefix in sorted(prefixes) for stub_id in self._store.awaited_stubs(prefix)
            )
            for count, stub_id in enumerate(stub_ids, 1):
                if not early_answers.may_come(self._store.state(), stub_id):
                    event = TimerFired(stub_id)
                    self._errands.add(event, partial(self._inbox.insist, event))
                if count % _ROWS_BETWEEN_BREAKS == 0:
                    await asyncio.sleep(0)
            await self._has_changes.wait()
            await asyncio.sleep(_SWEEP_S)
