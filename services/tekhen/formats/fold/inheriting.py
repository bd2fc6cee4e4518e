"""Copies the kept part of a workflow's history into its retry, in bounded steps.

First come the entries, which rebuild the join sets. Then come the responses, each of which brings its member:
as it ended if the code has seen that or it succeeded, and otherwise to run again. A stub whose message
the code has not seen is opened again, since that message is back in its queue.

Last, the children that run again are started. Only that waits for the retry's limits, so that a run
which holds one of their places can still answer its stubs.
"""

from bisect import bisect_right

from msgspec.structs import replace

from tekhen.formats import history, ids
from tekhen.formats.catalog import FunctionKind
from tekhen.formats.events import Cut
from tekhen.formats.fold import admission, chains, closing, continuing, early_answers, queues, states
from tekhen.formats.fold.code_choice import Deployed, for_new_execution
from tekhen.formats.fold.tree import Tree
from tekhen.formats.rows import Delay, Execution, Inheritance, JoinSet
from tekhen.formats.tables import DELAYS, ENTRIES, EXECUTIONS, INHERITANCES, JOIN_SETS, RESPONSES
from tekhen.formats.values import Failure, Ok, Result

# A large value counts as one step for each this many characters.
_CHARS_PER_STEP = 4096


def can_run_again(kind: FunctionKind, result: Result) -> bool:
    """A stub's answer is final, whichever arm it has."""
    return isinstance(result, Failure) if kind == "stub" else not isinstance(result, Ok)


def create_again(
    tree: Tree,
    old: Execution,
    deployed: Deployed,
    *,
    is_fresh: bool = False,
    is_kept: bool = False,
    by: str | None = None,
) -> Execution:
    created = tree.created(old)
    # By its own clock too, which may have been ahead.
    is_scheduled = old.first_scheduled_us > max(tree.now_us, old.finished_us or 0) and "." not in old.id
    new = tree.create(
        ids.in_tree(tree.root_id, old.id),
        deployed,
        created.params,
        old.value_limit,
        scheduled_us=old.first_scheduled_us if is_scheduled else None,
        set_us=old.timer_set_us if is_scheduled else 0,
        metadata=created.metadata,
        scheduled_by=created.scheduled_by,
        idempotency_key=created.idempotency_key,
        retry_of=old.retry_of if old.is_kept else old.id,
        known_as=None if is_fresh else old.known_as or old.id,
        format=None if is_fresh else old.format,
        by=by,
    )
    new.is_kept, new.is_in_retry = is_kept, True
    queues.retry_with(tree.state, old, new)
    states.retry_with(tree.state, old, new)
    new.step_epoch = 0 if is_fresh else old.step_epoch
    return new


def repeat(tree: Tree, old: Execution, inheritance: Inheritance | None, by: str | None = None) -> Execution:
    """A workflow begins on the code that it had, and is upgraded like any other."""
    own = Deployed(old.deployment_id, tree.state.function_of(old))
    new = create_again(
        tree, old, own if old.kind == "workflow" else for_new_execution(tree.state, own), by=by
    )
    new.awaits_parent = old.is_child and old.kind != "stub"
    if inheritance is not None:
        if inheritance.cut.state is not None:
            states.publish(tree.state, new.id, inheritance.cut.state)
            inheritance.cut = replace(inheritance.cut, state=None)  # This row is rewritten at each step.
        tree.state.put(INHERITANCES, INHERITANCES.key(new.id), inheritance)
        new.inheriting = True
        tree.may_continue.append(new)
    return new


def _repeat_last_run(
    tree: Tree, old: Execution, last: Execution, inheritance: Inheritance | None
) -> Execution:
    """A child that has continued goes on in its last run. The runs before that are not repeated."""
    child = create_again(tree, old, Deployed(old.deployment_id, tree.state.function_of(old)))
    child.ending = True
    new = repeat(tree.for_successor(last.id), last, inheritance)
    continuing.end_as_continued(tree, child, new)
    chains.append_retry(tree.state, last, new, None)
    return child


def may_step(tree: Tree, workflow: Execution) -> bool:
    """Starting its children counts as its own start, as its code may not run until they have ended."""
    return not workflow.is_copied or workflow.ending or admission.start(tree, workflow) is None


def step(tree: Tree, workflow: Execution) -> int:
    """Returns how many steps this counts as."""
    progress = tree.state.require(INHERITANCES, INHERITANCES.key(workflow.id))
    workflow.inheriting_steps += 1
    if not workflow.is_copied:
        if steps := _copy_next(tree, workflow, progress):
            return steps
        if progress.cut.version > 1:
            workflow.is_copied = True
            return 1
    if progress.starts_from is not None and progress.starts_from <= workflow.version:
        entry = tree.state.require(ENTRIES, ENTRIES.numbered(workflow.id, progress.starts_from))
        progress.starts_from += 1
        if isinstance(entry, history.ChildRequest):
            _start_child(tree, workflow, ids.child_id(workflow.id, entry.join_set, entry.number))
        return _entry_weight(entry)
    _end(tree, workflow, progress.cut)
    return 1


def _copy_next(tree: Tree, workflow: Execution, progress: Inheritance) -> int:
    """An entry, or else a response. Returns its weight in steps, or 0 if none is left."""
    state, cut = tree.state, progress.cut
    if progress.entries + 1 < cut.version:
        progress.entries += 1
        entry = state.require(ENTRIES, ENTRIES.numbered(cut.source_id, progress.entries))
        tree.record_as_it_was(workflow, entry)
        progress.insertions += [progress.entries] * (workflow.version - _moved(progress, progress.entries))
        if not (cut.waits_again and progress.entries + 1 == cut.version):
            _count(tree, workflow, entry)
        return _entry_weight(entry)
    if progress.responses < state.require(EXECUTIONS, EXECUTIONS.key(cut.source_id)).responses:
        progress.responses += 1
        response = state.require(RESPONSES, RESPONSES.numbered(cut.source_id, progress.responses))
        return _bring_member(tree, workflow, progress, response)
    return 0


def _end(tree: Tree, workflow: Execution, cut: Cut) -> None:
    tree.state.take(INHERITANCES, INHERITANCES.key(workflow.id))
    workflow.inheriting = workflow.is_copied = False
    if workflow.mailbox_id is not None:
        tree.may_get_messages[workflow.id] = workflow
    last = tree.state.require(ENTRIES, ENTRIES.numbered(cut.source_id, cut.version - 1))
    if workflow.ending:  # It was cancelled meanwhile. A further retry must still keep all of this.
        workflow.ended_version = workflow.version
    elif cut.waits_again and isinstance(last, history.JoinNext):
        tree.consume_or_block(workflow, last.join_set, tree.join_set(workflow, last.join_set))


def _start_child(tree: Tree, workflow: Execution, child_id: str) -> None:
    first = tree.state.execution(child_id)
    if first is None or not (child := chains.last(tree.state, first)).awaits_parent:
        return
    if workflow.terminating or (workflow.ending and closing.is_cancellable(child)):
        return  # The close will cancel it.
    child.awaits_parent = False
    tree.state.touch(child)
    if child.inheriting:
        tree.may_continue.append(child)


def _moved(progress: Inheritance, version: int) -> int:
    """Where one of the source's entries is in the copy."""
    return version + bisect_right(progress.insertions, version)


def _weight(text: str) -> int:
    return 1 + len(text) // _CHARS_PER_STEP


def _entry_weight(entry: history.Entry) -> int:
    if isinstance(entry, history.Send):
        return _weight(entry.message.value + (entry.message.start.params if entry.message.start else ""))
    return _weight(getattr(entry, "params", "") or getattr(entry, "value", ""))


def _count(tree: Tree, workflow: Execution, entry: history.Entry) -> None:
    match entry:
        case history.JoinSetCreate():
            join_set = JoinSet(previous=workflow.newest_join_set)
            tree.state.put(JOIN_SETS, JOIN_SETS.named(workflow.id, entry.join_set), join_set)
            workflow.newest_join_set = entry.join_set
        case history.ChildRequest() | history.DelayRequest():
            join_set, is_delay = (
                tree.join_set(workflow, entry.join_set),
                isinstance(entry, history.DelayRequest),
            )
            join_set.delays += is_delay
            join_set.children += not is_delay
            if getattr(entry, "refusal", None) is None:
                join_set.members += 1
                workflow.unconsumed += 1
        case history.JoinNext() | history.JoinNextTry(outcome="found"):
            join_set = tree.join_set(workflow, entry.join_set)
            join_set.consumed += 1
            join_set.closed = getattr(entry, "closing", False) and join_set.consumed == join_set.members
            workflow.unconsumed -= 1


def _bring_member(tree: Tree, workflow: Execution, progress: Inheritance, response: history.Response) -> int:
    state, source_id = tree.state, progress.cut.source_id
    join_set = state.get(JOIN_SETS, JOIN_SETS.named(workflow.id, response.join_set))
    is_delay = isinstance(response, history.DelayFinished)
    if join_set is None or response.number > (join_set.delays if is_delay else join_set.children):
        return 1  # It began after the cut.
    was_seen = join_set.answered < join_set.consumed
    if isinstance(response, history.DelayFinished):
        old_id = ids.delay_id(source_id, response.join_set, response.number)
        old_delay = state.require(DELAYS, DELAYS.key(old_id))
        delay: Delay = replace(
            old_delay, id=ids.in_tree(tree.root_id, old_id), state="waiting", ended_us=None
        )
        delay.requested_at_version = _moved(progress, old_delay.requested_at_version)
        state.put(DELAYS, DELAYS.key(delay.id), delay)
        if was_seen or not response.cancelled:
            tree.finish_delay(delay, cancelled=response.cancelled)
        return 1

    old = state.require(
        EXECUTIONS, EXECUTIONS.key(ids.child_id(source_id, response.join_set, response.number))
    )
    ran_id = (old.is_kept and old.retry_of) or old.id
    last_id = chains.last_id(state, ran_id) if old.kind == "workflow" else ran_id
    inheritance = state.take(INHERITANCES, INHERITANCES.key(last_id))
    if (
        was_seen
        or not (old.message_position or can_run_again(old.kind, response.result))
        or (old.kind == "workflow" and not inheritance)
    ):
        child = create_again(tree, old, Deployed(old.deployment_id, state.function_of(old)), is_kept=True)
        child.ending = child.kind == "workflow"
        tree.finish(child, response.result)
        queues.keep_consumed(state, workflow, old, child)
    elif last_id == ran_id:
        child = repeat(tree, old, inheritance)
    else:
        child = _repeat_last_run(tree, old, state.require(EXECUTIONS, EXECUTIONS.key(last_id)), inheritance)
    child.requested_at_version = _moved(progress, old.requested_at_version)
    if child.kind == "stub":
        queues.number_stub(state, workflow, child, old.stub_number)
    elif not child.is_kept:
        version = child.requested_at_version
        progress.starts_from = min(version, progress.starts_from or version)
    early_answers.deliver(tree, child.id)
    return _weight(tree.created(old).params) + _weight(getattr(response.result, "value", ""))
