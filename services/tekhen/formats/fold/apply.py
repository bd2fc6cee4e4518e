"""The fold: one event and its time in, changes to the state and a verdict out.

The same events give the same state on any node, however they are batched. `effects.owed` then says what
each changed row is owed.
"""

from functools import partial
from typing import assert_never

from msgspec.structs import replace

from tekhen.formats import events, limiters
from tekhen.formats.events import ACCEPTED, REPEATED, Verdict, VerdictCode
from tekhen.formats.fold import (
    advances,
    attempts,
    auditing,
    chains,
    clocks,
    continuations,
    copies,
    crons,
    decisions,
    deleting,
    deployment_deletions,
    early_answers,
    erasures,
    expiry,
    function_pauses,
    jobs,
    letter_marks,
    limit_changes,
    limiting,
    mailboxes,
    messages,
    notes,
    operator_actions,
    origins,
    ownership,
    requests,
    retries,
    senders,
    shapes,
    snapshots,
    stubs,
    submissions,
    tasks,
    upgrades,
    webhooks,
)
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.messages import TIMER_SUFFIX
from tekhen.formats.outputs import Delivery
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ACTIVATIONS, DELAYS, EARLY_ANSWERS
from tekhen.formats.versions import Format

# After a retry, these may name a child or a delay by the id that the code knows it by.
_NamesIdFromCode = events.StubAnswered | events.StubAnswerRequested | events.CancelRequested
# These mean the newest run if they name one that has continued.
_ForNewestRun = (
    events.CancelRequested | events.TerminateRequested | events.PauseRequested | events.UnpauseRequested
)
# Nearly all events are these, so they are told apart first.
_Step = events.Decided | events.AttemptStarted | events.AttemptEnded


def fold(state: State, envelope: events.Envelope, time_ms: int) -> Verdict:
    verdict = _fold(state, envelope, time_ms)
    if state.touched or state.notes:
        notes.settle(state, time_ms, envelope.format, partial(_submit, state, time_ms, envelope.format))
    return verdict


def _submit(state: State, time_ms: int, format: Format, event: events.Submitted) -> Verdict:
    return _fold(state, events.Envelope(format, "", event), time_ms)


def _apply_to_limits(state: State, event: events.LimitEvent, time_ms: int, format: Format) -> Verdict:
    match event:
        case events.NotesDelivered():
            return notes.receive(state, event, time_ms, partial(_submit, state, time_ms, format))
        case events.NotesAcknowledged():
            return notes.acknowledge(state, event)
        case events.SubmissionsQueued():
            return limiting.reserve(state, event)
        case events.LimitsReviewed():
            return limit_changes.review(state, event)
        case _:
            assert_never(event)


def _fold(state: State, envelope: events.Envelope, time_ms: int) -> Verdict:
    event = envelope.event
    if isinstance(event, _Step):
        return _malformed(event, envelope.format) or _apply_and_complete(
            Tree(state, event.id, time_ms, envelope.format), event
        )
    if isinstance(event, events.Activated):
        return _activate(state, event, time_ms, envelope.format)
    if isinstance(event, events.DeploymentDeletionCopied):
        return deployment_deletions.apply(state, event)
    if isinstance(event, events.ErasureBegun):
        return erasures.begin(state, event)
    if isinstance(event, events.Erased):
        return erasures.finish(state, event)
    if isinstance(event, events.FunctionsPaused):
        return function_pauses.replace_all(state, event)
    if isinstance(event, events.Published):
        return _mark(state, event)
    if isinstance(event, events.SnapshotTaken):
        return snapshots.record(state, event, time_ms)
    if isinstance(event, events.Seeded):
        return REPEATED  # The first is never folded.
    if isinstance(event, events.ClockCorrected):
        return clocks.correct(state, event, time_ms)
    if isinstance(event, events.OwnershipEvent):
        return ownership.apply(state, event)
    if isinstance(event, events.LetterEvent):
        return letter_marks.apply(state, event, time_ms)
    if isinstance(event, events.AuditEvent):
        return auditing.apply(state, event)
    if isinstance(event, events.RemovalContinued):
        return deleting.continue_removal(state, event, time_ms)
    if isinstance(event, events.TombstonesExpired):
        return deleting.expire(state, event, time_ms)
    if isinstance(event, events.VerdictsExpired):
        return expiry.expire_verdicts(state, event)
    if isinstance(event, events.JobEvent):
        return jobs.apply(state, event, time_ms, partial(_act_for_job, state, time_ms, envelope.format))
    if isinstance(event, events.LimitEvent):
        return _apply_to_limits(state, event, time_ms, envelope.format)
    if isinstance(event, events.TimerFired) and event.id.startswith(limiters.ID_PREFIX):
        return limiting.fire_timer(state, event.id, time_ms * 1000)
    if isinstance(event, events.TimerReset) and event.id.startswith(limiters.ID_PREFIX):
        return limiting.reset_timer(state, event, time_ms * 1000)
    if refusal := _malformed(event, envelope.format):
        return refusal
    tree = Tree(state, event.id, time_ms, envelope.format)
    # These come first, since a chain's mailbox outlasts its first run.
    if isinstance(event, events.MessageEvent):
        return messages.apply(tree, event)
    if isinstance(event, events.TimerFired) and event.id.endswith(TIMER_SUFFIX):
        return mailboxes.fire_timer(tree, event.id.removesuffix(TIMER_SUFFIX))
    if isinstance(event, events.Submitted) and event.delivery is not None:
        return _submit_from_topic(tree, event, event.delivery)
    if tree.is_deleted and _meant_id(tree, event) == event.id:
        return deleting.verdict_on_deleted(tree, event)
    if isinstance(event, events.StubAnswered) and event.delivery is not None:
        return copies.decide_delivery(tree, event.id, event.delivery, partial(_decide, tree, event))
    if isinstance(event, events.Action) and event.action_id:
        return copies.decide_action(tree, event, partial(_decide, tree, event))
    if isinstance(event, events.StubAnswerRequested | events.CronTakeoverRequested):
        return copies.decide_request(tree, event, partial(_decide, tree, event))
    return _decide(tree, event)


def _malformed(event: events.TreeEvent, format: Format) -> Verdict | None:
    if format >= 2 and (field := shapes.malformed_field(event)):
        return Verdict(VerdictCode.MALFORMED, f"the event's `{field}` is malformed")
    return None


def _submit_from_topic(tree: Tree, event: events.Submitted, delivery: Delivery) -> Verdict:
    if tree.is_deleted:
        verdict = deleting.verdict_on_deleted(tree, event)
    else:
        verdict = origins.refusal(tree, event, delivery) or copies.decide_delivery(
            tree, event.id, delivery, partial(_decide, tree, event)
        )
    origins.note(tree, event, delivery)
    return verdict


def _decide(tree: Tree, event: events.TreeEvent) -> Verdict:
    if (
        isinstance(event, _NamesIdFromCode)
        and (current := retries.current_id(tree.state, event.id)) != event.id
    ):
        tree, event = tree.other(current), replace(event, id=current)
    if (meant := _meant_id(tree, event)) != event.id:
        tree, event = tree.other(meant), replace(event, id=meant)
    verdict = _apply_and_complete(tree, event)
    if verdict.code is VerdictCode.ACCEPTED:
        auditing.note_action(tree.state, event, verdict, tree.time_ms)
    return verdict


def _meant_id(tree: Tree, event: events.TreeEvent) -> str:
    deletes_the_rest = tree.is_deleted and deleting.is_for_whole_chain(event)
    if isinstance(event, _ForNewestRun) or deletes_the_rest:
        return chains.meant_id(tree.state, event.id)
    return event.id


def _act_for_job(state: State, time_ms: int, format: Format, event: events.TreeEvent) -> Verdict:
    """A job means the very row that it listed, never the one that stands for it in a retry."""
    return _apply_and_complete(Tree(state, event.id, time_ms, format), event)


def _apply_and_complete(tree: Tree, event: events.TreeEvent) -> Verdict:
    if tree.is_deleted:
        return deleting.verdict_on_deleted(tree, event)
    verdict = _apply(tree, event)
    if verdict.code is VerdictCode.ACCEPTED:
        continuations.complete(tree)
    elif (
        verdict.code is VerdictCode.NOT_FOUND
        and isinstance(event, _NamesIdFromCode)
        and getattr(event, "delivery", None) is None
    ):
        return retries.verdict_while_copying(tree.state, event.id) or verdict
    return verdict


def _activate(state: State, event: events.Activated, time_ms: int, format: Format) -> Verdict:
    key = ACTIVATIONS.numbered("", event.control_offset)
    if state.get(ACTIVATIONS, key) is not None:
        return REPEATED
    state.put(ACTIVATIONS, key, event.deployment_id)
    state.put_functions(event.deployment_id, event.functions)
    limit_changes.activate(state, event)
    crons.activate(state, event, time_ms, format)
    partition = state.partition
    if event.control_offset > partition.active_control_offset:
        partition.active_control_offset = event.control_offset
        partition.active_deployment_id = event.deployment_id
    return ACCEPTED


def _mark(state: State, event: events.Published) -> Verdict:
    partition = state.partition
    if not partition.marks.get(event.topic, 0) < event.through <= partition.outputs.get(event.topic, 0):
        return Verdict(VerdictCode.STALE, "the mark is already past that")
    partition.marks[event.topic] = event.through
    return ACCEPTED


def _apply_step(tree: Tree, execution: Execution, event: _Step) -> Verdict:
    if isinstance(event, events.Decided):
        return decisions.apply(tree, execution, event)
    if isinstance(event, events.AttemptStarted):
        start = decisions.mark_running if execution.kind == "workflow" else attempts.start
        return start(tree, execution, event)
    if event.owner and event.owner != ownership.current(tree.state).node:
        return ownership.FORMER_OWNER
    return (webhooks.abandon if execution.kind == "webhook" else attempts.end)(tree, execution, event)


def _apply(tree: Tree, event: events.TreeEvent) -> Verdict:
    if isinstance(event, _Step) and (execution := tree.state.execution(event.id)):
        return _apply_step(tree, execution, event)
    match event:
        case events.Submitted():
            return submissions.submit(tree, event)
        case events.ScheduleRequested():
            return submissions.schedule(tree, event)
        case events.StubAnswered(delivery=Delivery() as delivery) if tree.format >= 2:
            return early_answers.answer_or_keep(tree, event, delivery)
        case events.StubAnswered() | events.StubAnswerRequested():
            return stubs.answer(tree, event.id, event.arm, event.value, senders.of(tree, event))
        case events.CronTakeoverRequested():
            return crons.allow_takeover(tree, event)
        case events.MessageSent() | events.MessageRequested():
            return messages.apply(tree, event)
        case events.WebhookReported():
            return webhooks.report(tree, event)

    execution = tree.state.execution(event.id)
    target = execution or tree.state.get(DELAYS, DELAYS.key(event.id))
    if target is None:
        if isinstance(event, events.TimerFired) and (
            waiting := tree.state.get(EARLY_ANSWERS, EARLY_ANSWERS.key(event.id))
        ):
            return early_answers.expire(tree, waiting)
        return Verdict(VerdictCode.NOT_FOUND, f"{event.id} does not exist")
    match event:
        case events.TimerFired():
            return operator_actions.fire_timer(tree, target)
        case events.TimerReset():
            return clocks.reset_timer(tree, target, event)
        case events.CancelRequested():
            return operator_actions.cancel(tree, target, event.by)
        case events.PauseRequested():
            return operator_actions.pause(tree, target, event.by)
        case events.UnpauseRequested():
            return operator_actions.unpause(tree, target, event.by)

    if execution is None or isinstance(event, _Step):
        return Verdict(VerdictCode.INVALID_ID, f"{event.id} is a delay")
    match event:
        case events.UpgradeTried():
            return upgrades.conclude(tree, execution, event)
        case events.UpgradeRequested():
            return upgrades.request(tree, execution, event)
        case events.Advanced():
            return advances.apply(tree, execution, event)
        case events.AttemptLogged():
            return attempts.log(tree, execution, event)
        case events.TaskReported():
            return tasks.report(tree, execution, event)
        case events.CronFired():
            return crons.fire(tree, execution, event)
        case events.RequestAnswered():
            request = requests.take_reply(tree, execution, event)
            if isinstance(request, events.CronTakeoverRequested):
                crons.finish_takeover(tree, execution, request, event)
            return REPEATED if request is None else ACCEPTED
        case events.CloseContinued():
            if owed(execution) is not Effect.CONTINUE_CLOSE:
                return Verdict(VerdictCode.STALE, "there is no close to continue")
            tree.may_continue.append(execution)
            return ACCEPTED
        case events.RetryContinued():
            if owed(execution) is not Effect.CONTINUE_INHERITING:
                return Verdict(VerdictCode.STALE, "there is no history left to copy")
            tree.may_continue.append(execution)
            return ACCEPTED
        case events.DeleteRequested():
            return deleting.delete(tree, execution, event)
        case events.CronHistoryTrimmed():
            return expiry.trim_cron_history(tree, execution, event)
        case events.RetryNowRequested():
            return operator_actions.retry_now(tree, execution, event.by)
        case events.TerminateRequested():
            return operator_actions.terminate(tree, execution, event.by)
        case events.RetryRequested():
            return retries.retry(tree, execution, event)
        case _:
            assert_never(event)
