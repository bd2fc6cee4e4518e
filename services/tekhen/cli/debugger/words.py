"""Inbox events, verdicts and their consequences, in words."""

from typing import assert_never

from tekhen.api.times import format_time
from tekhen.cli.colours import clipped
from tekhen.cli.terminal import counted
from tekhen.formats import events, history, ids
from tekhen.formats.events import Verdict, VerdictCode
from tekhen.formats.messages import TIMER_SUFFIX, StubMessage
from tekhen.formats.rows import Delay, Execution
from tekhen.formats.values import Failure, Ok, Result

_REPEATS: dict[type[events.Event], str] = {
    events.Submitted: "it already exists, with the same function and parameters",
    events.ScheduleRequested: "it already exists",
    events.StubAnswered: "the stub already has this answer",
    events.StubAnswerRequested: "the stub already has this answer",
    events.MessageSent: "this message was accepted before",
    events.MessageRequested: "this message was accepted before",
    events.Decided: "this decision was accepted before",
    events.AttemptStarted: "this attempt is already running",
    events.AttemptLogged: "these lines are already stored",
    events.RequestAnswered: "the request has had its answer",
    events.WebhookReported: "this report was accepted before",
}


def short(any_id: str) -> str:
    """An id within its tree."""
    if any_id.endswith(TIMER_SUFFIX):
        return f"the mailbox of {short(any_id.removesuffix(TIMER_SUFFIX))}"
    path = any_id.partition(".")[2]
    if any_id.startswith("Delay_"):
        return f"delay {path}"
    return path or "the root"


def verdict_text(event: events.Event, verdict: Verdict) -> str:
    match verdict.code:
        case VerdictCode.ACCEPTED:
            return f"accepted: {verdict.message}" if verdict.message else "accepted"
        case VerdictCode.REPEATED:
            return f"ignored as a duplicate: {_REPEATS.get(type(event), 'it has already taken effect')}"
        case VerdictCode.STALE:
            return f"ignored as stale: {verdict.message}"
        case VerdictCode.EARLY:
            by = f" by {verdict.shortfall_ms}ms" if verdict.shortfall_ms else ""
            return f"ignored as early{by}, and to be sent again: {verdict.message}"
    return f"refused: {verdict.message}"


def event_text(event: events.TreeEvent) -> str:
    name = short(event.id)
    match event:
        case events.Submitted():
            return f"{event.ffqn} is submitted with {clipped(event.params)}{_origin(event)}"
        case events.ScheduleRequested():
            return f"{event.caller_id} schedules {event.ffqn} for {format_time(event.scheduled_us)}"
        case events.StubAnswered():
            return f"{name} is answered with {event.arm} {clipped(event.value)}{_origin(event)}"
        case events.StubAnswerRequested():
            return f"{event.caller_id} answers {name} with {event.arm} {clipped(event.value)}"
        case events.MessageSent():
            return f"{name} is sent {_message_text(event.message)}{_origin(event)}"
        case events.MessageRequested():
            return f"{event.caller_id} sends {name} {_message_text(event.message)}"
        case events.RequestAnswered():
            reply = f"a refusal ({event.refusal.message})" if event.refusal else "a yes"
            return f"{name} gets {reply} to its request to another tree"
        case events.CancelRequested():
            return f"{event.by or 'someone'} asks to cancel {name}"
        case events.TerminateRequested():
            return f"{event.by or 'someone'} asks to terminate {name}"
        case events.RetryRequested():
            place = "the start" if event.start == "start" else f"version {event.start}"
            place = "its failure" if event.start is None else place
            return f"{event.by or 'someone'} asks to retry {name} from {place}"
        case events.RetryContinued():
            return f"{name} goes on copying the history that it keeps"
        case events.PauseRequested():
            return f"{event.by or 'someone'} asks to pause {name}"
        case events.DeleteRequested():
            return f"{event.by or ('retention' if event.by_retention else 'someone')} asks to delete {name}"
        case events.CronHistoryTrimmed():
            return f"retention removes the history up to version {event.version}"
        case events.RetryNowRequested():
            return f"{event.by or 'someone'} asks to skip the back-off of {name}"
        case events.UnpauseRequested():
            return f"{event.by or 'someone'} asks to unpause {name}"
        case events.TimerFired():
            return f"the timer of {name} fires"
        case events.TimerReset():
            return f"the timer of {name} starts anew, as it was set by a clock that was ahead"
        case events.CronTakeoverRequested():
            return f"{event.caller_id}, which drives the edited cron entry, asks whether this one is paused"
        case events.CronFired():
            return "the cron entry falls due"
        case events.Decided():
            asked = [counted(len(event.commands), "request")] if event.commands else []
            ended = [f"ends with {result_text(event.result)}"] if event.result else []
            return (
                f"the code of {name} {' and '.join([*(f'makes {each}' for each in asked), *ended]) or 'runs'}"
            )
        case events.Advanced():
            return f"{event.by or 'an operator'} advances {name} from version {event.version}"
        case events.UpgradeTried():
            return f"{name} {'does not replay' if event.failure else 'replays'} on {event.deployment_id}"
        case events.UpgradeRequested():
            verb = "forces" if event.forced else "moves"
            return f"{event.by or 'an operator'} {verb} {name} onto {event.deployment_id}"
        case events.CloseContinued():
            return f"{name} goes on closing its join sets"
        case events.AttemptStarted():
            return f"{event.run.executor_id} asks to run {name}"
        case events.AttemptLogged():
            return f"{name} logs {counted(len(event.lines), 'line')}"
        case events.AttemptEnded():
            return f"an attempt of {name} {_ending_text(event.ending)}"
        case events.TaskReported(ending=None):
            return f"the outside worker of {name} logs {counted(len(event.lines), 'line')}"
        case events.TaskReported():
            return f"an outside worker's attempt of {name} {event.ending and _ending_text(event.ending)}"
        case events.WebhookReported():
            return f"the webhook {event.handler.component_name} sends report {event.number}"
        case _:
            assert_never(event)


def limit_text(
    event: events.NotesDelivered | events.SubmissionsQueued | events.LimitsReviewed, root_id: str
) -> str:
    """Only what concerns that tree, since each of these is shared with others."""
    if isinstance(event, events.LimitsReviewed):
        return "its limits have changed"
    if isinstance(event, events.SubmissionsQueued):
        own = (each for each in event.submissions if each.id == root_id)
        return "; ".join(f"{event_text(each)}, and joins its queue" for each in own)
    return "; ".join(_note_text(note) for note in event.notes if ids.root_id(note.id) == root_id)


def _note_text(note: events.Note) -> str:
    if isinstance(note, events.Submit):
        return f"{event_text(note.submission)}, by way of its queue"
    return f"{short(note.id)} is granted a place"


def _message_text(message: StubMessage) -> str:
    named = "a message" if message.message_id is None else f"the message {clipped(message.message_id)}"
    start = f", to start {message.start.ffqn} if there is no run" if message.start else ""
    return f"{named} for {message.stub}: {message.arm} {clipped(message.value)}{start}"


def _origin(event: events.Submitted | events.StubAnswered | events.MessageSent) -> str:
    delivery = event.delivery
    return f", from {delivery.topic} {delivery.partition}:{delivery.offset}" if delivery else ""


def _ending_text(ending: events.Ending) -> str:
    match ending:
        case events.Returned(result, retry) if retry is not None:
            return (
                f"throws {result_text(result)}, and asks for {'no' if retry == 'never' else 'a later'} retry"
            )
        case events.Returned(result):
            return f"returns {result_text(result)}"
        case events.TimedOut():
            return "times out"
        case events.Crashed(failure):
            return f"crashes with {result_text(failure)}"
        case events.Interrupted(reason):
            return f"is interrupted: {reason}"


def result_text(result: Result) -> str:
    if isinstance(result, Failure):
        causes = ": ".join(clipped(text) for text in (result.reason, result.detail) if text)
        return f"the failure {result.kind}{f' ({causes})' if causes else ''}"
    return f"{'ok' if isinstance(result, Ok) else 'err'} {clipped(result.value)}"


def entry_text(execution_id: str, entry: history.Entry) -> str:
    """What follows the execution's name."""
    match entry:
        case history.Created():
            return f"is created: {entry.ffqn} {clipped(entry.params)}"
        case history.Locked():
            return "starts running"
        case history.Unlocked():
            return f"stops running, and spends no retry: {entry.reason}"
        case history.TemporarilyFailed():
            return f"has failed, and will be retried at {format_time(entry.retry_us)}"
        case history.TemporarilyTimedOut():
            return f"has timed out, and will be retried at {format_time(entry.retry_us)}"
        case history.Paused():
            return "is paused"
        case history.PausedOnFailure():
            return f"is paused after a failure: {clipped(entry.error)}"
        case history.BackoffSkipped():
            return "waits no longer for its next attempt"
        case history.Unpaused():
            return "is unpaused"
        case history.CancellationRequested():
            return "is being cancelled"
        case history.UpgradeFinished(failure=str(failure)):
            return f"stays on its old code: {clipped(failure, 500)}"
        case history.UpgradeFinished():
            return f"moves to the code of {entry.deployment_id}"
        case history.Finished():
            if entry.continued_as is not None:
                return f"continues as {entry.continued_as}"
            return f"finishes with {result_text(entry.result)}"
    refusal = getattr(entry, "refusal", None)
    return _step_text(execution_id, entry) + (f", which is refused: {refusal.message}" if refusal else "")


def _step_text(workflow_id: str, step: history.Step) -> str:
    match step:
        case history.Persist():
            return f"generates the value {clipped(step.value)}"
        case history.JoinSetCreate():
            return f"opens the join set {step.join_set}"
        case history.ChildRequest():
            return f"submits {step.ffqn} as {short(ids.child_id(workflow_id, step.join_set, step.number))}"
        case history.DelayRequest():
            delay = short(ids.delay_id(workflow_id, step.join_set, step.number))
            return f"starts {delay}, until {format_time(step.expires_us)}"
        case history.JoinNext():
            return f"awaits {step.join_set}{', to close it' if step.closing else ''}"
        case history.JoinNextTry():
            return f"polls {step.join_set}: {step.outcome.replace('_', ' ')}"
        case history.JoinNextTooMany():
            return f"awaits {step.join_set}, which has nothing left"
        case history.Patched():
            return f"takes the patch {clipped(step.name)}"
        case history.Schedule():
            return f"schedules {step.ffqn} as {step.execution_id}"
        case history.Send():
            return f"sends {step.target_id} {_message_text(step.message)}"
        case history.StubAnswer():
            return f"answers {step.target_id} with {step.arm} {clipped(step.value)}"


def state_text(row: Execution | Delay) -> str:
    if isinstance(row, Delay):
        return f"waiting until {format_time(row.expires_us)}" if row.state == "waiting" else row.state
    if row.phase == "finished":
        return f"continued as {row.continued_as}" if row.continued_as else f"finished: {row.outcome}"
    if row.paused or row.cancelling:
        return "paused" if row.paused else "cancelling"
    if place := row.waits_at:
        kind = place.gate.kind
        return (
            "waiting for earlier records with its key" if kind == "order" else f"waiting for its {kind} limit"
        )
    if row.awaits_parent:
        return "waiting for its parent's retry to start"
    if row.phase == "blocked":
        return f"blocked on {row.blocked_on}"
    if row.phase == "locked":
        return "running"
    if row.kind == "stub":
        return "waiting for an answer"
    if row.kind == "external" and row.due:
        return "waiting for an outside worker"
    return "ready to run" if row.due else f"waiting until {format_time(row.scheduled_us)}"
