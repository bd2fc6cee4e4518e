"""Accepting a message into a workflow's mailbox, whoever it comes from."""

from functools import partial

from tekhen.formats import ids, limits
from tekhen.formats.catalog import Function
from tekhen.formats.events import MessageEvent, MessageSent, Submitted, Verdict, VerdictCode
from tekhen.formats.fold import (
    chains,
    continuations,
    copies,
    deleting,
    early_answers,
    mailboxes,
    origins,
    queues,
    receipts,
    retries,
    senders,
    stubs,
    submissions,
)
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.messages import Mailbox, Queue, Start, StoredMessage
from tekhen.formats.outputs import Delivery
from tekhen.formats.rows import Execution
from tekhen.formats.tables import MESSAGES


def apply(tree: Tree, event: MessageEvent) -> Verdict:
    """The mailbox knows a copy of an accepted one. A refusal is kept like any other."""
    if not ids.is_execution_id(event.id):
        target_id, run = event.id, None
    else:
        target_id = event.id if tree.is_deleted else retries.current_id(tree.state, event.id)
        run = chains.newest(tree.state, target_id)
    delivery = event.delivery if isinstance(event, MessageSent) else None
    decide = partial(_decide_and_complete, tree, event, target_id, run, delivery)
    submission = _submission(tree, event, event.message.start) if event.message.start else None
    if run is None and (last := _last_tree(tree, event.id)).is_deleted:
        verdict = deleting.verdict_on_deleted(last, event)
    elif delivery is None:
        return copies.decide_message(tree, event, decide)
    elif submission is not None and run is None and (refusal := origins.refusal(tree, submission, delivery)):
        verdict = refusal
    else:
        verdict = copies.decide_delivery(tree, event.id, delivery, decide)
    if submission is not None and delivery is not None:
        origins.note(tree, submission, delivery)
    return verdict


def _last_tree(tree: Tree, run_id: str) -> Tree:
    """A long chain's earlier runs get their tombstones some steps after its last."""
    if tree.is_deleted or not ids.is_execution_id(run_id):
        return tree
    return tree.other(chains.newest_id(tree.state, run_id))


def _submission(tree: Tree, event: MessageEvent, start: Start) -> Submitted:
    return Submitted(
        event.id,
        start.ffqn,
        start.params,
        event.value_limit,
        idempotency_key=start.idempotency_key,
        by=senders.of(tree, event),
    )


def _decide_and_complete(
    tree: Tree, event: MessageEvent, target_id: str, run: Execution | None, delivery: Delivery | None
) -> Verdict:
    """An earlier run's clock stays as it is, so that messages to its id do not hold off its retention."""
    tree = tree.other(run.id if run else target_id)
    verdict = _decide(tree, event, target_id, run, delivery)
    if verdict.code is VerdictCode.ACCEPTED:
        continuations.complete(tree)
    return verdict


def _decide(
    tree: Tree, event: MessageEvent, target_id: str, run: Execution | None, delivery: Delivery | None
) -> Verdict:
    state, message = tree.state, event.message
    if not ids.is_execution_id(target_id):
        return Verdict(VerdictCode.INVALID_ID, f"{target_id} is not an execution id")
    if message.message_id is not None and len(message.message_id) > limits.MESSAGE_ID_CHARS:
        return Verdict(
            VerdictCode.TOO_LARGE, f"a message id has at most {limits.MESSAGE_ID_CHARS} characters"
        )
    mailbox, receipt = mailboxes.find(state, target_id, run), receipts.of(event)
    if mailbox.messages and receipts.is_known(state, mailbox, receipt):
        if run is None and message.start is not None:  # Its first copy has waited for just this.
            return _start(tree, event, message.start)
        return Verdict(VerdictCode.REPEATED, execution_id=run.id if run else None)
    if refusal := _obstacle(state, event, target_id, run, delivery):
        return refusal
    function = _stub_function(state, message.stub, run)
    if isinstance(function, Verdict):
        return function
    limit = run.value_limit if run else event.value_limit
    result = stubs.checked_answer(function, message.arm, message.value, limit)
    if isinstance(result, Verdict):
        return result
    is_early = run is None and message.start is None
    stored = StoredMessage(
        mailbox.messages + 1,
        message.stub,
        result,
        tree.now_us,
        message.message_id,
        delivery if is_early else None,
        senders.of(tree, event),
    )
    if refusal := _lack_of_room(mailbox, stored, target_id):
        return refusal
    if run is None and message.start is not None:
        if not (started := _start(tree, event, message.start)).succeeded:
            return started
        run = state.execution(event.id)

    if not mailbox.messages:
        mailboxes.store(tree, mailbox, run)
    _append(state, mailbox, stored)
    receipts.keep(state, mailbox, receipt, tree.now_us)
    if run is None:
        return Verdict(VerdictCode.ACCEPTED, "it waits for its workflow")
    tree.may_get_messages[run.id] = run
    return Verdict(VerdictCode.ACCEPTED, execution_id=run.id)


def _start(tree: Tree, event: MessageEvent, start: Start) -> Verdict:
    function = tree.state.function(tree.state.partition.active_deployment_id, start.ffqn)
    if function is not None and function.kind != "workflow":
        return Verdict(VerdictCode.FORBIDDEN, f"{start.ffqn} is not a workflow, so it takes no messages")
    verdict = submissions.submit(tree, _submission(tree, event, start))
    return Verdict(VerdictCode.ACCEPTED, execution_id=event.id) if verdict.succeeded else verdict


def _obstacle(
    state: State, event: MessageEvent, target_id: str, run: Execution | None, delivery: Delivery | None
) -> Verdict | None:
    start = event.message.start
    if run is None:
        if start is not None or (delivery is not None and early_answers.may_come(state, target_id)):
            return None
        verdict = retries.verdict_while_copying(state, target_id)
        return verdict or Verdict(VerdictCode.NOT_FOUND, f"there is no execution {target_id}")
    if run.kind != "workflow":
        return mailboxes.not_a_workflow(run)
    if start is not None and start.ffqn != run.ffqn:
        return Verdict(VerdictCode.CONFLICT, f"{run.id} already exists, with another function")
    if run.phase == "finished":
        return Verdict(VerdictCode.ALREADY_FINISHED, f"{run.id} has already finished")
    return None


def _stub_function(state: State, ffqn: str, run: Execution | None) -> Function | Verdict:
    """As the run's code has it. Only a later run or an upgrade can have one that is new."""
    own = state.function(run.deployment_id, ffqn) if run else None
    function = own or state.function(state.partition.active_deployment_id, ffqn)
    if function is None:
        return Verdict(VerdictCode.FUNCTION_NOT_FOUND, f"the active deployment has no function {ffqn}")
    return function if function.kind == "stub" else Verdict(VerdictCode.NOT_A_STUB, f"{ffqn} is not a stub")


def _lack_of_room(mailbox: Mailbox, message: StoredMessage, target_id: str) -> Verdict | None:
    if mailbox.unconsumed >= limits.WAITING_MESSAGES:
        limit = f"{limits.WAITING_MESSAGES} messages"
    elif (
        mailbox.unconsumed and mailbox.unconsumed_bytes + queues.size(message) > limits.WAITING_MESSAGE_BYTES
    ):
        limit = f"{limits.WAITING_MESSAGE_BYTES} bytes of messages"
    else:
        return None
    return Verdict(VerdictCode.QUEUE_FULL, f"the queue of {target_id} is full: at most {limit} may wait")


def _append(state: State, mailbox: Mailbox, message: StoredMessage) -> None:
    queue = mailbox.queues.setdefault(message.stub, Queue())
    state.put(MESSAGES, queues.message_key(mailbox.id, message.stub, queue.end), message)
    queue.end += 1
    mailbox.messages += 1
    mailbox.unconsumed += 1
    mailbox.unconsumed_bytes += queues.size(message)
