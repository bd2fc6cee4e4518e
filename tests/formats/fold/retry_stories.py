"""Stories in which executions are also terminated and retried. They need a small `CLOSE_STEPS`."""

from functools import cache
from random import Random
from unittest.mock import patch

from tekhen.formats import events, history, ids, limits
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.tables import EXECUTIONS
from tests.formats.fold.world import ROOTS, World, next_event

STEPS = 3
CONTINUATIONS = {
    Effect.CONTINUE_CLOSE: events.CloseContinued,
    Effect.CONTINUE_INHERITING: events.RetryContinued,
}


def continuations(world):
    rows = world.rows(EXECUTIONS)
    return [CONTINUATIONS[owed(row)](row.id) for row in rows if owed(row) in CONTINUATIONS]


def settle(world):
    while waiting := continuations(world):
        world.apply(waiting[0])


def last_step(world, run):
    """The version of the last one that its code asked for."""
    entries = world.entries(run)[: world.execution(run).ended_version + 1]
    return max((version for version, entry in enumerate(entries) if history.is_step(entry)), default=0)


def _cut(world, workflow, random):
    version = random.choice([last_step(world, workflow.id), random.randint(0, workflow.ended_version)]) + 1
    last = world.entries(workflow.id)[version - 1]
    waits_again = isinstance(last, history.JoinNext) and not last.closing and random.random() < 0.7
    return events.Cut(workflow.id, version, waits_again)


def _retry(world, old, random):
    start = random.choice([None, None, None, 3, "start"])
    if old.kind != "workflow" or start == "start":
        return events.RetryRequested(old.id, start)
    tree = (row for row in world.rows(EXECUTIONS) if ids.root_id(row.id) == old.id)
    failed = (row for row in tree if row.kind == "workflow" and row.outcome != "ok" and not row.is_kept)
    return events.RetryRequested(old.id, start, tuple(_cut(world, row, random) for row in failed))


def next_retry_event(world, random):
    rows, draw = world.rows(EXECUTIONS), random.random()
    failed = [row for row in rows if row.outcome not in (None, "ok") and "." not in row.id]
    failed = [row for row in failed if row.retried_as is None and row.kind != "webhook"]
    copying = [row for row in rows if row.inheriting]
    busy = [row for row in rows if row.outcome is None and row.version > 3 and "." not in row.id]
    if copying and draw < 0.2:
        row = random.choice(copying)
        actions = [events.CancelRequested, events.TerminateRequested, *[events.PauseRequested] * 2]
        return (events.UnpauseRequested if row.paused else random.choice(actions))(row.id)
    if (waiting := continuations(world)) and draw < 0.8:
        return random.choice(waiting)
    if failed and draw < 0.4:
        return _retry(world, random.choice(failed), random)
    if draw > 0.9:
        return events.TerminateRequested(random.choice(busy or rows).id)
    return next_event(world, random)


@cache
def retry_story(seed, length=110):
    world, random = World(*ROOTS[:2]), Random(seed)
    with patch.object(limits, "CLOSE_STEPS", STEPS):
        for _ in range(length):
            world.apply(next_retry_event(world, random))
        settle(world)
    return world


RETRY_SEEDS = range(20)
