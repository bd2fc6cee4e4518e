"""Fires the cron drivers that are due. It reads the calendar, so that the fold need not."""

from functools import partial

from tekhen.deployment.schedules import next_occurrence_ms
from tekhen.formats.events import Activated, CronFired
from tekhen.formats.fold import crons
from tekhen.formats.rows import Execution
from tekhen.formats.tables import CLOCKS
from tekhen.log.clock import Clock
from tekhen.processor.duties.task_queue import TaskQueue
from tekhen.processor.inbox import Inbox
from tekhen.registry.registry import Activation
from tekhen.store.partition import PartitionStore


def activation_event(activation: Activation) -> Activated:
    """The same on every node, since the time is the control record's."""
    stored, time_ms = activation.stored, activation.time_ms
    first_ms = {cron.name: next_occurrence_ms(cron.schedule, time_ms) for cron in stored.crons}
    return Activated(
        activation.control_offset,
        stored.deployment_id,
        stored.functions,
        stored.crons,
        time_ms,
        {name: at_ms for name, at_ms in first_ms.items() if at_ms is not None},
    )


class Crons:
    def __init__(
        self, store: PartitionStore, inbox: Inbox, errands: TaskQueue, value_limit: int, clock: Clock
    ) -> None:
        self._clock = clock
        self._store = store
        self._inbox = inbox
        self._errands = errands
        self._value_limit = value_limit

    def follow(self, driver: Execution) -> None:
        if driver.due:
            self._errands.add(("cron", driver.id), partial(self._fire, driver.id))

    def follow_all(self) -> None:
        """An activation may have brought back an entry whose driver fell due in its absence."""
        for driver_id in self._store.due_cron_drivers():
            self._errands.add(("cron", driver_id), partial(self._fire, driver_id))

    async def _fire(self, driver_id: str) -> None:
        driver = self._store.execution(driver_id)
        if driver is None or (cron := crons.to_fire(self._store.state(), driver)) is None:
            return
        # Never from before the log's time, or a node whose clock is behind would fire all that lies between.
        after_ms = max(
            self._clock.now_ms(), self._store.require(CLOCKS, CLOCKS.key(driver_id)).now_us // 1000
        )
        next_ms = next_occurrence_ms(cron.schedule, after_ms)
        await self._inbox.insist(CronFired(driver.id, driver.version, next_ms, self._value_limit, after_ms))
