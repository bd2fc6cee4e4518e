"""An execution tree as bars on a time axis, in pages short enough not to hold up its owner."""

from itertools import islice

from tekhen.core import history, ids
from tekhen.core.queries import Bar, ReadTimeline, Stretch, TimelinePage
from tekhen.core.rows import Delay, Execution
from tekhen.core.tables import DELAYS, ENTRIES, EXECUTIONS, RESPONSES
from tekhen.store.indexes import listed_state
from tekhen.store.partition import PartitionStore

_PAGE_BARS = 500
_NEWEST_ENTRIES = 60
_STEPS_BEFORE_OWN_ANSWER = 4
_TEXT_CHARS = 500


def page(store: PartitionStore, query: ReadTimeline) -> TimelinePage:
    table, prefix = (DELAYS, f"Delay_{query.id[2:]}.") if query.delays else (EXECUTIONS, f"{query.id}.")
    stored = store.rocks.scan(table.key(prefix), table.key(query.start_id or prefix))
    rows = [table.decode(value) for _, value in islice(stored, _PAGE_BARS + 1)]
    next_id = rows.pop().id if len(rows) > _PAGE_BARS else None
    if not query.delays and query.start_id is None and (top := store.execution(query.id)):
        rows.insert(0, top)
    bars = [_delay_bar(store, row) if isinstance(row, Delay) else _bar(store, row) for row in rows]
    return TimelinePage(bars, next_id)


def _entry(store: PartitionStore, execution_id: str, version: int) -> history.Entry | None:
    return store.get(ENTRIES, ENTRIES.numbered(execution_id, version))


def _bar(store: PartitionStore, execution: Execution) -> Bar:
    state, is_over = listed_state(execution), execution.phase == "finished"
    stretches, last_failure = _attempts(store, execution) if execution.kind == "activity" else ([], None)
    return Bar(
        id=execution.id,
        kind=execution.kind,
        state=state,
        start_us=execution.created_us,
        version=execution.requested_at_version,
        ffqn=execution.ffqn,
        end_us=execution.finished_us if is_over else None,
        due_us=execution.scheduled_us if state == "scheduled" else None,
        blocked_on=execution.blocked_on if state == "blocked" else None,
        outcome=execution.outcome,
        last_failure=last_failure and last_failure[:_TEXT_CHARS],
        progress=_own_answer(store, execution) if execution.kind == "stub" and is_over else None,
        stretches=stretches,
    )


def _attempts(store: PartitionStore, activity: Execution) -> tuple[list[Stretch], str | None]:
    stretches: list[Stretch] = []
    began_us = last_failure = None
    for version in range(max(1, activity.version - _NEWEST_ENTRIES), activity.version + 1):
        match entry := _entry(store, activity.id, version):
            case history.Locked():
                began_us = entry.at_us
            case history.TemporarilyFailed() | history.TemporarilyTimedOut():
                failed = entry if isinstance(entry, history.TemporarilyFailed) else None
                last_failure = (failed.detail or failed.reason) if failed else "a timeout"
                stretches.append(Stretch("failed", began_us or entry.at_us, entry.at_us))
                stretches.append(Stretch("back-off", entry.at_us, entry.retry_us))
                began_us = None
            case history.Unlocked() | history.Finished() if began_us:
                is_ok = isinstance(entry, history.Finished) and activity.outcome == "ok"
                stretches.append(Stretch("attempt" if is_ok else "failed", began_us, entry.at_us))
                began_us = None
    if began_us:
        stretches.append(Stretch("attempt", began_us, None))
    return stretches, last_failure


def _own_answer(store: PartitionStore, stub: Execution) -> str | None:
    """A workflow that reports progress answers the stub right after making it."""
    if member := ids.membership(stub.id):
        for ahead in range(1, _STEPS_BEFORE_OWN_ANSWER + 1):
            entry = _entry(store, member.owner_id, stub.requested_at_version + ahead)
            if isinstance(entry, history.StubAnswer) and entry.target_id == stub.id and not entry.refusal:
                return entry.value[:_TEXT_CHARS]
    return None


def _delay_bar(store: PartitionStore, delay: Delay) -> Bar:
    member = ids.membership(delay.id)
    asked = member and _entry(store, member.owner_id, delay.requested_at_version)
    start_us = asked.at_us if asked else delay.expires_us
    end_us = delay.expires_us if delay.state == "expired" else None
    if delay.state == "cancelled" and member:
        end_us = _cancelled_us(store, member) or start_us
    return Bar(
        delay.id, "delay", delay.state, start_us, delay.requested_at_version, "", end_us, delay.expires_us
    )


def _cancelled_us(store: PartitionStore, delay: ids.Membership) -> int | None:
    """None if it is not among the workflow's newest responses."""
    prefix = RESPONSES.prefix(delay.owner_id)
    newest = store.rocks.scan(prefix, RESPONSES.numbered(delay.owner_id, 2**63), backwards=True)
    for _, value in islice(newest, _NEWEST_ENTRIES):
        match RESPONSES.decode(value):
            case history.DelayFinished(join_set=delay.join_set, number=delay.number) as response:
                return response.at_us
    return None
