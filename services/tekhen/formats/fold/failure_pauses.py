"""`on_failure = "pause"`: an execution that would fail waits for an operator instead."""

from tekhen.formats import history
from tekhen.formats.events import Decided
from tekhen.formats.fold import reported
from tekhen.formats.fold.tree import Tree
from tekhen.formats.rows import Execution
from tekhen.formats.tables import FAILED_UPGRADES
from tekhen.formats.values import Err, Failure, HttpTrace, LogLine

_ERROR_CHARS = 1024


def pause_activity(
    tree: Tree, activity: Execution, result: Err | Failure, traces: tuple[HttpTrace, ...]
) -> None:
    if isinstance(result, Err):
        error, detail = "an error" if result.type is None else result.value, None
    else:
        error = "a timeout" if result.kind == "timed_out" else result.reason or result.kind
        detail = result.detail
    _pause(tree, activity, history.PausedOnFailure(error[:_ERROR_CHARS], detail, traces))


def pause_workflow(tree: Tree, workflow: Execution, decision: Decided, bug: str) -> None:
    """The decision's steps are dropped. Nobody has seen them, and fixed code would have to repeat them."""
    tree.log(workflow, decision.run.run_id, [each for each in decision.commands if isinstance(each, LogLine)])
    workflow.lines_logged = 0  # Otherwise it could not be upgraded before its next step.
    error, _, detail = reported.cut_text(bug).partition("\n")
    _pause(tree, workflow, history.PausedOnFailure(error[:_ERROR_CHARS], detail or None))


def _pause(tree: Tree, execution: Execution, entry: history.PausedOnFailure) -> None:
    tree.record(execution, entry)
    tree.make_pending(execution)
    execution.paused, execution.error, execution.lock_expires_us = True, entry.error, tree.now_us


def try_again(tree: Tree, execution: Execution) -> None:
    state = tree.state
    execution.error, execution.forgiven_failures = None, execution.failures
    tree.make_pending(execution)
    if active := state.function(state.partition.active_deployment_id, execution.ffqn):
        key = FAILED_UPGRADES.named(execution.id, active.component_digest)
        if state.get(FAILED_UPGRADES, key):
            state.take(FAILED_UPGRADES, key)
