"""The same story, while operators and retention delete. It ends with nothing stored."""

import asyncio
from unittest.mock import patch

from tekhen.config.settings import Gc, Retention, Retentions
from tekhen.formats import events, ids, limits
from tekhen.protocol.queries import DeleteTrees, ListExecutions, Page, ReadExecution
from tekhen.toml.tables import Duration
from tests.simulation import promises
from tests.simulation.deletion_oracle import DeletionOracle
from tests.simulation.world import World

_TOMBSTONE_S = 10 * 24 * 60 * 60  # Until the story ends, no clock gets that far.
_SWEEPS_TO_THE_END = 12


class DeletingWorld(World):
    story = "deleting"
    new_oracle = DeletionOracle
    job_actions = ("cancel", "delete", "delete")

    def __init__(self, seed):
        super().__init__(seed)
        choice = self.chance.choice
        retention = Retention(
            enabled=True, max_age=Duration(milliseconds=choice([1, 2000, 10**7])), max_count=choice([0, 0, 2])
        )
        self.gc = Gc(
            interval=Duration(milliseconds=choice([300, 2000])),
            batch_size=choice([1, 1000]),
            tombstone_max_age=Duration(seconds=_TOMBSTONE_S),
            retention=Retentions(executions=retention),
        )

    def _fakes(self):
        yield from super()._fakes()
        yield patch.multiple(limits, REMOVAL_ROWS=self.chance.choice([8, 1024]), EXPIRED_ROWS=2)

    def _actions(self):
        return super()._actions() | {self._delete: 7, self._run_job: 1.5, self._serve_webhook: 2}

    async def _ask(self, event):
        """A submission that is sent again may find its run deleted."""
        verdict = await super()._ask(event)
        is_late = isinstance(event, events.Submitted) and verdict.code is events.VerdictCode.DELETED
        return events.REPEATED if is_late else verdict

    async def _delete(self):
        """It takes any run. It may stop that first, or ask the fold with no look beforehand."""
        root = ids.root_id(self.chance.choice([*self.oracle.results, self._pick()]))
        partition = ids.partition_of(root, self.partitions)

        def ask(query):
            return self._through_a_node(lambda node: node.router.ask(partition, query))

        if self.chance.random() < 0.4:
            await self._terminate(root)
        if self.chance.random() < 0.5:
            verdict = await self._ask(events.DeleteRequested(root, _TOMBSTONE_S * 1000))
        else:
            verdict = (await ask(DeleteTrees((root,), force=self.chance.random() < 0.5)))[0].verdict
        if verdict.succeeded:
            promises.require(root in self.oracle.deleted, promises.DURABLE, f"{root} was said to be deleted")
            members = [each for each in self.oracle.results if each.startswith(root)]
            seen = await ask(ReadExecution(self.chance.choice(members)))
            listed = await ask(ListExecutions(Page(), id_prefix=root, with_children=True))
            promises.require(not (seen or listed), promises.GONE, f"a client saw {seen or listed}")

    async def _story(self):
        await super()._story()
        await asyncio.sleep(10)  # for appends that are still on their way
        for _ in range(_SWEEPS_TO_THE_END):
            self.log_clock_offset_s += _TOMBSTONE_S + 1
            for node in self.nodes.values():
                node.clock_offset_s = self.log_clock_offset_s
            await asyncio.sleep(12)  # A timer may take 10 seconds to notice the clock.
            if not self.oracle.leftovers():
                break
        promises.require(not self.oracle.leftovers(), promises.NOTHING_LEFT, self.oracle.leftovers())
        self.oracle.check_what_stays()
