"""An execution tree as bars on a time axis, in pages short enough not to hold up its owner."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from tekhen.formats import history, ids
from tekhen.formats.catalog import ACTIVITY_KINDS
from tekhen.formats.fold import chains
from tekhen.formats.rows import Delay, Execution
from tekhen.formats.tables import DELAYS, ENTRIES, EXECUTIONS, JOIN_SETS
from tekhen.protocol.queries import (
    Bar,
    ListedState,
    ReadTimeline,
    Stretch,
    StretchKind,
    TimelineCursor,
    TimelinePage,
    Wait,
)
from tekhen.store.indexes import listed_state
from tekhen.store.partition import PartitionStore

_NEWEST_ENTRIES = 60
_STEPS_BEFORE_OWN_ANSWER = 4
_TEXT_CHARS = 500
# By the activity's outcome, which an interrupted attempt has none of.
_LAST_STRETCHES: dict[str | None, StretchKind] = {"ok": "attempt", "cancelled": "stopped", None: "stopped"}


def page(store: PartitionStore, query: ReadTimeline) -> TimelinePage | None:
    top = store.execution(query.id)
    if top is None:
        return None
    journal, cursor = store.changes.journal(query.id), query.cursor
    below = (f"{query.id}.", f"Delay_{query.id[2:]}.")
    if cursor is None or (cursor.next_id is None and cursor.journal != journal.name):
        cursor = TimelineCursor(journal.name, journal.count, below[0])
    if cursor.next_id is not None:
        rows = list(islice(_rows_from(store, *below, cursor.next_id), query.length + 1))
        next_id = rows.pop().id if len(rows) > query.length else None
        cursor = TimelineCursor(cursor.journal, cursor.count, next_id)
        is_behind = (cursor.journal, cursor.count) != (journal.name, journal.count)
        # A reader of a finished tree stops at the last page, so it must not miss a change there.
        has_more = next_id is not None or (is_behind and top.phase == "finished")
    else:
        changes = [change for change in journal.after(cursor.count) if change[0].startswith(below)]
        rows = [_row(store, any_id) for any_id, _ in changes[: query.length]]
        has_more = len(changes) > query.length
        count = changes[query.length][1] - 1 if has_more else journal.count
        cursor = TimelineCursor(journal.name, count, None)
    return TimelinePage(_wait(store, top), [_any_bar(store, row) for row in rows], cursor, has_more)


def _rows_from(
    store: PartitionStore, children: str, delays: str, start_id: str
) -> Iterator[Execution | Delay]:
    if not start_id.startswith("Delay_"):
        for _, value in store.rocks.scan(EXECUTIONS.key(children), EXECUTIONS.key(start_id)):
            yield EXECUTIONS.decode(value)
        start_id = delays
    for _, value in store.rocks.scan(DELAYS.key(delays), DELAYS.key(start_id)):
        yield DELAYS.decode(value)


def _row(store: PartitionStore, any_id: str) -> Execution | Delay:
    if any_id.startswith("Delay_"):
        return store.require(DELAYS, DELAYS.key(any_id))
    return store.require(EXECUTIONS, EXECUTIONS.key(any_id))


def _going_on(store: PartitionStore, member_id: str) -> Execution | Delay:
    row = _row(store, member_id)
    return row if isinstance(row, Delay) else chains.last(store.state(), row)


def _wait(store: PartitionStore, row: Execution | Delay, *, may_fork: bool = True) -> Wait:
    """Forks once at most, so its size is bounded by the tree's depth."""
    bar = _any_bar(store, row)
    if isinstance(row, Delay):
        return Wait(bar)
    if row.phase != "blocked" or bar.state == "paused":
        return Wait(bar, place=row.waits_at, awaits_parent=row.awaits_parent)
    join_set = store.require(JOIN_SETS, JOIN_SETS.named(row.id, row.blocked_on))
    unanswered = join_set.members - join_set.answered
    forks = may_fork and unanswered == 2
    members = [
        _wait(store, _going_on(store, member_id), may_fork=may_fork and not forks)
        for member_id in islice(store.indexes.open_members(row.id, row.blocked_on), 2 if forks else 1)
    ]
    return Wait(bar, row.blocked_on, members, unanswered - len(members), needs_all=row.closing is not None)


def _any_bar(store: PartitionStore, row: Execution | Delay) -> Bar:
    return _delay_bar(store, row) if isinstance(row, Delay) else _bar(store, row)


def _entry(store: PartitionStore, execution_id: str, version: int) -> history.Entry | None:
    return store.get(ENTRIES, ENTRIES.numbered(execution_id, version))


def _bar(store: PartitionStore, execution: Execution) -> Bar:
    state, is_over = listed_state(execution), execution.phase == "finished"
    stretches, last_failure = _attempts(store, execution) if execution.kind in ACTIVITY_KINDS else ([], None)
    if execution.paused and execution.error is not None:
        last_failure = execution.error
    return Bar(
        id=execution.id,
        kind=execution.kind,
        state=state,
        start_us=execution.created_us,
        version=execution.requested_at_version,
        ffqn=execution.ffqn,
        end_us=execution.finished_us if is_over else None,
        due_us=_due_us(execution, state),
        blocked_on=execution.blocked_on if state == "blocked" else None,
        blocked_at_version=execution.version if state == "blocked" else None,
        outcome=execution.outcome,
        failures=execution.failures,
        last_failure=last_failure and last_failure[:_TEXT_CHARS],
        is_paused_on_failure=execution.paused and execution.error is not None,
        progress=_own_answer(store, execution) if execution.kind == "stub" and is_over else None,
        stretches=stretches,
        continued_as=execution.continued_as,
    )


def _due_us(execution: Execution, state: ListedState) -> int | None:
    if state == "scheduled":
        return execution.scheduled_us
    was_scheduled = execution.first_scheduled_us > execution.created_us
    return execution.first_scheduled_us if was_scheduled and execution.phase == "finished" else None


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
            case history.PausedOnFailure():
                last_failure = entry.error
                stretches.append(Stretch("failed", began_us or entry.at_us, entry.at_us))
                began_us = None
            case history.Unlocked() | history.Finished() if began_us:
                outcome = activity.outcome if isinstance(entry, history.Finished) else None
                stretches.append(Stretch(_LAST_STRETCHES.get(outcome, "failed"), began_us, entry.at_us))
                began_us = None
            case history.Finished() | history.BackoffSkipped() if (
                stretches and stretches[-1].kind == "back-off"
            ):
                back_off = stretches.pop()
                stretches.append(replace(back_off, end_us=min(back_off.end_us or 0, entry.at_us)))
    if began_us:
        stretches.append(Stretch("attempt", began_us, None))
    return stretches, last_failure


def _own_answer(store: PartitionStore, stub: Execution) -> str | None:
    """A workflow that reports progress answers the stub right after making it."""
    known_id = stub.known_as or stub.id
    if member := ids.membership(stub.id):
        for ahead in range(1, _STEPS_BEFORE_OWN_ANSWER + 1):
            entry = _entry(store, member.owner_id, stub.requested_at_version + ahead)
            if isinstance(entry, history.StubAnswer) and entry.target_id == known_id and not entry.refusal:
                return entry.value[:_TEXT_CHARS]
    return None


def _delay_bar(store: PartitionStore, delay: Delay) -> Bar:
    member = ids.membership(delay.id)
    asked = member and _entry(store, member.owner_id, delay.requested_at_version)
    start_us = asked.at_us if asked else delay.expires_us
    version, due_us = delay.requested_at_version, delay.expires_us
    if (
        member
        and (owner := store.execution(member.owner_id))
        and start_us < owner.created_us
        and owner.retry_of
    ):
        start_us, due_us = owner.created_us, max(due_us, owner.created_us)  # It began in an earlier run.
    return Bar(delay.id, "delay", delay.state, start_us, version, "", delay.ended_us, due_us)
