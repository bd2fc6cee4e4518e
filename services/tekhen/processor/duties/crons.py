"""Fires the cron drivers that are due. It reads the calendar, so that the fold need not."""

from tekhen.deployment.schedules import next_occurrence_ms
from tekhen.formats.events import CronFired
from tekhen.formats.fold import crons
from tekhen.formats.rows import Execution
from tekhen.formats.tables import CLOCKS
from tekhen.processor.context import PartitionContext


class Crons:
    def __init__(self, context: PartitionContext, value_limit: int | None) -> None:
        """With no `value_limit`, none fires."""
        self._context = context
        self._value_limit = value_limit

    def follow(self, driver: Execution) -> None:
        store = self._context.store
        if self._value_limit is None or (cron := crons.to_fire(store.state(), driver)) is None:
            return
        # Never from before the log's time, or a node whose clock is behind would fire all that lies between.
        after_ms = max(
            self._context.clock.now_ms(), store.require(CLOCKS, CLOCKS.key(driver.id)).now_us // 1000
        )
        next_ms = next_occurrence_ms(cron.schedule, after_ms)
        self._context.proposals.add(
            CronFired(driver.id, driver.version, next_ms, self._value_limit, after_ms)
        )

    def follow_all(self) -> None:
        """An activation may have brought back an entry whose driver fell due in its absence."""
        store = self._context.store
        for driver in filter(None, map(store.execution, store.due_cron_drivers())):
            self.follow(driver)
