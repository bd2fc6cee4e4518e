import asyncio
import re
from collections import Counter
from functools import partial

import pytest

from tekhen.formats.fold import deleting, deployment_deletions, erasures
from tekhen.log.embedded.erasing import EmbeddedEraser
from tekhen.processor import purger
from tekhen.processor.erasure import coordinator, eraser, partition_steps
from tekhen.protocol.erasures import compact
from tekhen.registry import deleting as deleting_deployments
from tests.simulation.erasure_world import ErasingWorld
from tests.simulation.planting import first_violation, plant
from tests.simulation.promises import CODE_KEPT, ERASED, ERASED_IN_A_DAY

# As in test_simulation.py.
PLANTED = {
    "segments stay open": (
        coordinator._Erasure.run,
        "await log.eraser.close_segments(_FILLER)",
        "None",
        {ERASED, ERASED_IN_A_DAY},
    ),
    "segments that could not be closed are forgotten": (
        coordinator._Erasure.run,
        "repeat_us - erasures.DUE_AFTER_US",
        "0",
        {ERASED_IN_A_DAY},
    ),
    "the embedded log keeps its files": (
        EmbeddedEraser.free_trimmed,
        "await self._rocks.purge()",
        "pass",
        {ERASED, ERASED_IN_A_DAY},
    ),
    "compact does not wait for the nodes' files": (
        purger.Purger.outcome,
        "self._purged < through",
        "False",
        {ERASED},
    ),
    "an inbox is trimmed as it is at other times": (
        partition_steps.PartitionSteps._trim,
        "range(_TRIMS):",
        "range(_TRIMS):\n        return ErasureOutcome()",
        {ERASED, ERASED_IN_A_DAY},
    ),
    "a compact shares an erasure that had begun before it": (
        coordinator.ErasureCoordinator._next,
        "not self._is_newest_waiting",
        "self._newest.done()",
        {ERASED},
    ),
    "an erasure is said to cover what was deleted meanwhile": (
        erasures.finish,
        "event.due_since_us if is_last else event.began_us",
        "0",
        {ERASED_IN_A_DAY},
    ),
    "nothing is erased unasked": (eraser.Eraser.serve, "await self._is_due()", "False", {ERASED_IN_A_DAY}),
    "a late record of a deleted tree stays": (
        deleting.verdict_on_deleted,
        "tombstone.needs_erasure and not tombstone.has_rows",
        "False",
        {ERASED_IN_A_DAY},
    ),
    "a deployment gains executions while it is deleted": (
        deployment_deletions.refusal,
        'known is None or known.step == "abandoned"',
        "True",
        {CODE_KEPT},
    ),
    "a deployment is deleted although it is in use": (
        deleting_deployments.end_deletions,
        "is_used=each in used",
        "is_used=False",
        {CODE_KEPT},
    ),
}


@pytest.mark.slow
def test_a_fixed_set_of_seeds_keeps_every_promise_while_data_is_erased():
    seen = Counter()
    for seed in range(12):
        world = ErasingWorld(seed).run()
        assert world.violation is None, world.report(seed)
        seen += world.oracle.seen
    wanted = {
        ("a compact", "with a deleted tree"),
        ("ErasureBegun", "stale"),
        *(("a deployment's deletion", step) for step in ("abandoned", "done")),
    }
    assert wanted - seen.keys() == set()


class WithSilentNode(ErasingWorld):
    """In calm weather, one of the nodes that own nothing is cut off."""

    outcome = None

    def _actions(self):
        return {self._submit: 0.01, partial(asyncio.sleep, 0): 1}

    async def _see_everything_finish(self):
        await super()._see_everything_finish()
        if silent := self.nodes.get("node-1"):
            self._rebalance(untold=silent)
            silent.connected.clear()
            self.outcome = await self.nodes["node-0"].spawn(compact(self.nodes["node-0"].router))
            silent.connected.set()


def test_a_compact_names_the_node_that_it_could_not_reach():
    outcomes = (WithSilentNode(seed).run().outcome for seed in range(50))
    (problem,) = next(filter(None, outcomes)).problems
    assert re.fullmatch(r"partitions? [0-9, ]+: the node at node-1 does not answer", problem)


@pytest.mark.parametrize("bug", PLANTED)
@pytest.mark.slow
def test_a_planted_bug_is_caught(bug, monkeypatch):
    *change, expected = PLANTED[bug]
    plant(monkeypatch, *change)
    seed, world = first_violation(ErasingWorld, bug, 200)
    assert world.violation.promise in expected, world.report(seed)
