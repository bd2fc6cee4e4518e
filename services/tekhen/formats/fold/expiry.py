"""Removes what would grow for ever even though trees are deleted. The owner says what is old."""

from itertools import islice

from tekhen.formats import limits
from tekhen.formats.events import ACCEPTED, CronHistoryTrimmed, Verdict, VerdictCode, VerdictsExpired
from tekhen.formats.fold import copies
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.rows import Execution
from tekhen.formats.tables import CLOCKS, CRONS, ENTRIES, VERDICTS, tree_prefix

_STALE = Verdict(VerdictCode.STALE, "that has been removed already")


def expire_verdicts(state: State, event: VerdictsExpired) -> Verdict:
    verdict = _STALE
    for root_id, identity in event.names:
        key = copies.key_of(root_id, identity)
        kept = state.get(VERDICTS, key)
        if kept is not None and kept.kept_us <= event.kept_through_us:
            state.take(VERDICTS, key)
            verdict = ACCEPTED
            # Answers that waited in vain for a tree have left it a clock.
            if [each for each, _ in islice(state.scan(tree_prefix(root_id)), 2)] == [CLOCKS.key(root_id)]:
                state.take(CLOCKS, CLOCKS.key(root_id))
    return verdict


def trim_cron_history(tree: Tree, driver: Execution, event: CronHistoryTrimmed) -> Verdict:
    """The first entry and the last stay. Versions go on counting, since they name the runs that it starts."""
    state, first = tree.state, driver.trimmed_version + 1
    if driver.kind != "cron" or not first <= event.version < min(driver.version, first + limits.EXPIRED_ROWS):
        return _STALE
    for version in range(first, event.version + 1):
        state.take(ENTRIES, ENTRIES.numbered(driver.id, version))
    driver.trimmed_version = event.version
    in_use = [
        CRONS.named(driver.id, each) for each in (driver.deployment_id, state.partition.active_deployment_id)
    ]
    for key, stored in state.scan(CRONS.prefix(driver.id)):  # An activation writes its row anew.
        if key not in in_use:
            state.remove(CRONS, key, stored)
    return ACCEPTED
