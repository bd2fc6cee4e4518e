"""The fold's own work that can be too large for one event: closing join sets, and inheriting a history."""

from tekhen.formats import limits
from tekhen.formats.fold import closing, delivering, inheriting
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.fold.tree import Tree


def complete(tree: Tree) -> None:
    """Follows each accepted event."""
    advance(tree)
    tree.keep_time()


def advance(tree: Tree) -> None:
    """Takes the workflows that this event has touched as far as one event may."""
    steps_left = limits.CLOSE_STEPS
    while tree.may_continue and steps_left > 0:
        workflow = tree.may_continue.popleft()
        while steps_left > 0:
            effect = owed(workflow)
            if effect is Effect.CONTINUE_CLOSE:
                steps_left -= 1
                closing.step(tree.of(workflow.id), workflow)
            elif effect is Effect.CONTINUE_INHERITING and inheriting.may_step(tree.of(workflow.id), workflow):
                steps_left -= inheriting.step(tree.of(workflow.id), workflow)
            else:
                break
    if tree.may_get_messages:
        delivering.deliver_all(tree)
