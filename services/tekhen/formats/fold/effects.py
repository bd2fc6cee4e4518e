"""What the owner owes to a row. It depends on the row alone, so it is the same after a restart."""

from enum import Enum, auto

from tekhen.formats.rows import Delay, EarlyAnswers, Execution


class Effect(Enum):
    RUN_WORKFLOW = auto()
    OFFER_ATTEMPT = auto()
    WATCH_LEASE = auto()
    CONTINUE_CLOSE = auto()
    CONTINUE_INHERITING = auto()
    FIRE_CRON = auto()  # if its entry is in the active deployment


def owed(execution: Execution) -> Effect | None:
    if execution.phase == "finished" or execution.paused:
        return None
    if execution.is_copying:
        return Effect.CONTINUE_INHERITING
    if execution.is_held_back:
        return None
    if execution.kind == "workflow":
        return _owed_to_workflow(execution)
    if execution.kind == "cron":
        return Effect.FIRE_CRON if execution.due else None
    if execution.kind not in ("activity", "external", "webhook"):
        return None
    if execution.phase == "locked":
        return Effect.WATCH_LEASE
    return Effect.OFFER_ATTEMPT if execution.due and execution.kind != "external" else None


def is_claimable(execution: Execution) -> bool:
    """An external activity is owed nothing until an outside worker asks for it."""
    is_due = execution.kind == "external" and execution.phase == "pending" and execution.due
    return is_due and not (execution.paused or execution.is_held_back)


def _owed_to_workflow(workflow: Execution) -> Effect | None:
    if workflow.inheriting:
        return Effect.CONTINUE_INHERITING
    if workflow.phase == "blocked":
        # A termination looks again at the members that its close had spared.
        is_visiting = workflow.terminating and workflow.closing is not None and workflow.closing.has_unvisited
        return Effect.CONTINUE_CLOSE if is_visiting else None
    if workflow.closing is not None:
        return Effect.CONTINUE_CLOSE
    if workflow.ending:
        # Waiting for its requests means that whoever sees the result can also see what it scheduled.
        return Effect.CONTINUE_CLOSE if workflow.unconsumed or not workflow.requests_out else None
    if workflow.awaits_verdict:
        return None
    return Effect.RUN_WORKFLOW if workflow.due or workflow.phase == "locked" else None


def timer_us(row: Execution | Delay | EarlyAnswers) -> int | None:
    """When the owner owes this row a `TimerFired`."""
    if isinstance(row, Delay):
        return row.expires_us if row.state == "waiting" else None
    if isinstance(row, EarlyAnswers):
        return row.answers[0].expires_us
    if row.admission is not None and row.admission.not_before_us:
        return row.admission.not_before_us
    return row.scheduled_us if row.phase == "pending" and not (row.due or row.paused) else None


def timer_set_us(row: Execution | Delay) -> int:
    """The time from which its timer was counted. 0 if it has none, or waits for a given instant."""
    if timer_us(row) is None:
        return 0
    if isinstance(row, Execution) and row.admission is not None and row.admission.not_before_us:
        return row.admission.not_before_us  # It was set only a moment before that.
    return row.set_us if isinstance(row, Delay) else row.timer_set_us
