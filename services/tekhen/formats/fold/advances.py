"""Taking a paused workflow some steps further, at an operator's request."""

from msgspec.structs import replace

from tekhen.formats import history
from tekhen.formats.events import ACCEPTED, REPEATED, Advanced, ScheduleRequested, Verdict, VerdictCode
from tekhen.formats.fold import continuations, decisions, operator_actions, upgrades
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.fold.tree import Tree
from tekhen.formats.rows import Execution
from tekhen.formats.tables import DELAYS, ENDINGS, REQUESTS
from tekhen.formats.values import Continuation, Failure


def apply(tree: Tree, workflow: Execution, event: Advanced) -> Verdict:
    decision = event.decision
    if workflow.head == decision.digest:
        return REPEATED
    target = upgrades.operators_target(tree.state, workflow, decision.deployment_id)
    if isinstance(target, Verdict):
        return target
    if not workflow.paused:
        return Verdict(VerdictCode.FORBIDDEN, f"{workflow.id} is not paused")
    if (workflow.head, workflow.version) != (decision.previous, event.version):
        return upgrades.MOVED_ON
    if workflow.phase == "blocked" or workflow.awaits_verdict:
        return Verdict(VerdictCode.FORBIDDEN, f"{workflow.id} is waiting for an answer")
    if workflow.awaits_parent:
        return Verdict(VerdictCode.FORBIDDEN, f"{workflow.id} is waiting for its parent's retry to start")

    # Until a close has cancelled all that it can, history lacks it, and replays ask for it again.
    repeats_close = workflow.closing and history.CloseJoinSet(workflow.closing.join_set) in decision.commands
    workflow.paused, workflow.error = False, None
    tree.make_pending(workflow)
    _continue_closing(tree, workflow)
    if owed(workflow) is Effect.RUN_WORKFLOW and not repeats_close:
        only_fails = isinstance(decision.result, Failure) and not decision.commands
        if target.deployment_id != workflow.deployment_id and not only_fails:
            upgrades.move(tree, workflow, target, "manual", event.by)
        first_version = workflow.version + 1
        decisions.carry_out(tree, workflow, decision)
        _start_paused(tree, workflow, first_version, event)
        _continue_closing(tree, workflow)
    workflow.head = decision.digest
    if not workflow.ending:
        workflow.paused = True
    elif workflow.phase != "finished":  # No step is left to advance, so it is left to finish.
        tree.record(workflow, history.Unpaused(by=event.by))
    return ACCEPTED


def _continue_closing(tree: Tree, workflow: Execution) -> None:
    """A close makes no progress while its workflow is paused."""
    tree.may_continue.append(workflow)
    continuations.advance(tree)


def _start_paused(tree: Tree, workflow: Execution, first_version: int, event: Advanced) -> None:
    key = ENDINGS.key(workflow.id)
    if isinstance(ending := tree.state.get(ENDINGS, key), Continuation):  # The operator has not let go of it.
        tree.state.put(ENDINGS, key, replace(ending, paused=True))
    for paused_id in event.paused_ids:
        member = tree.state.execution(paused_id) or tree.state.get(DELAYS, DELAYS.key(paused_id))
        if member is not None and "." in paused_id:
            operator_actions.pause(tree, member, event.by)
    for version in range(first_version, workflow.version + 2):  # A step that waits is not recorded yet.
        key = REQUESTS.numbered(workflow.id, version)
        request = tree.state.get(REQUESTS, key)
        if isinstance(request, ScheduleRequested) and request.id in event.paused_ids:
            tree.state.put(REQUESTS, key, replace(request, paused=True))
