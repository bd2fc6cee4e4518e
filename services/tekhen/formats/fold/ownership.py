"""Who owns the partition. Each event names the epoch that it ends, so of two that race the first counts."""

from tekhen.formats.events import ACCEPTED, REPEATED, OwnerQuestioned, OwnershipEvent, Verdict, VerdictCode
from tekhen.formats.fold.state import State
from tekhen.formats.rows import Ownership
from tekhen.formats.tables import OWNERSHIP, OWNERSHIP_KEY

FORMER_OWNER = Verdict(VerdictCode.STALE, "the lease is renewed with another owner by now")


def current(state: State) -> Ownership:
    return state.get(OWNERSHIP, OWNERSHIP_KEY) or Ownership()


def apply(state: State, event: OwnershipEvent) -> Verdict:
    before = current(state)
    if event.epoch != before.epoch:
        return Verdict(VerdictCode.STALE, "the partition's owner has changed or answered since")
    if isinstance(event, OwnerQuestioned):
        if before.is_questioned:
            return REPEATED
        after = Ownership(before.epoch, before.node, before.url, before.was_forced, is_questioned=True)
    else:
        was_forced = before.is_questioned and event.node not in ("", before.node)
        after = Ownership(before.epoch + 1, event.node, event.url, was_forced)
    state.put(OWNERSHIP, OWNERSHIP_KEY, after)
    return ACCEPTED
