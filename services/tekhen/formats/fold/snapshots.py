"""Which snapshots a partition has, oldest first."""

from tekhen.formats.events import ACCEPTED, SnapshotTaken, Verdict, VerdictCode
from tekhen.formats.fold.state import State
from tekhen.formats.snapshots import RecordedSnapshot
from tekhen.formats.tables import SNAPSHOTS, SNAPSHOTS_KEY

_MOST_RECORDED = 32


def recorded(state: State) -> list[RecordedSnapshot]:
    return state.get(SNAPSHOTS, SNAPSHOTS_KEY) or []


def record(state: State, event: SnapshotTaken, time_ms: int) -> Verdict:
    """Each was begun after the one before was recorded, so its pieces lie after that one's."""
    earlier = recorded(state)
    if event.follows != (earlier[-1].snapshot.digest if earlier else None):
        return Verdict(VerdictCode.STALE, "another snapshot has been recorded since this one was begun")
    kept = [each for each in earlier if each.snapshot.offset > event.inbox_first]
    kept.append(RecordedSnapshot(event.snapshot, time_ms))
    if len(kept) > _MOST_RECORDED:
        # The inbox is trimmed only at those listed, so they stay spread over time.
        del kept[min(range(1, len(kept) - 2), key=lambda at: kept[at + 1].time_ms - kept[at - 1].time_ms)]
    state.put(SNAPSHOTS, SNAPSHOTS_KEY, kept)
    return ACCEPTED
