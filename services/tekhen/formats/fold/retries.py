"""Retrying an execution that has failed. The old one stays as it is, and a new one succeeds it.

Unless it starts afresh, the new one's code sees the old ids, since those are in recorded parameters and in
other systems' hands. An event that names such an id is passed on to the row that now stands for it.
"""

from tekhen.formats import history, ids
from tekhen.formats.events import Cut, RetryRequested, Verdict, VerdictCode
from tekhen.formats.fold import admission, chains, early_answers, inheriting
from tekhen.formats.fold.code_choice import Deployed, for_new_execution
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.rows import Execution, Inheritance
from tekhen.formats.tables import DELAYS, ENTRIES, INHERITANCES, LINKS


def obstacle(state: State, old: Execution, start: history.RetryStart) -> Verdict | None:
    """The verdict on a retry, if it does not depend on the cuts."""
    if old.retried_as is not None and not old.is_child:
        if state.require(LINKS, LINKS.key(old.id)).retried_from == start:
            return Verdict(VerdictCode.REPEATED, execution_id=old.retried_as)
        message = f"{old.id} has already been retried from another place, as {old.retried_as}"
        return Verdict(VerdictCode.CONFLICT, message)
    if old.is_child:
        cause = f"it is a child; retry {ids.root_id(old.began_as or old.id)}, which goes on inside it"
    elif old.continued_as is not None:
        cause = f"it has continued as new, and its newest run is {chains.newest_id(state, old.id)}"
    elif old.kind in ("webhook", "cron"):
        cause = "it is a webhook request" if old.kind == "webhook" else "it drives a cron entry"
    elif old.phase != "finished":
        cause = "it has not finished"
    elif old.outcome == "ok":
        cause = "it ended ok"
    elif old.kind != "workflow" and isinstance(start, int):
        cause = "an activity has no steps to go on from"
    else:
        return None
    return Verdict(VerdictCode.FORBIDDEN, f"{old.id} cannot be retried: {cause}")


def retry(old_tree: Tree, old: Execution, event: RetryRequested) -> Verdict:
    state, is_fresh = old_tree.state, event.start == "start"
    if verdict := obstacle(state, old, event.start):
        return verdict
    inherits = old.kind == "workflow" and not is_fresh
    if inherits != any(cut.source_id == old.id for cut in event.cuts) or not all(
        inherits and _is_possible(state, cut) for cut in event.cuts
    ):
        return Verdict(VerdictCode.MALFORMED, "the event's `cuts` is malformed")

    tree = old_tree.for_successor(old.id)
    for cut in event.cuts:  # Each waits with its source until the workflow that inherits it is created.
        state.put(INHERITANCES, INHERITANCES.key(cut.source_id), Inheritance(cut))
    if is_fresh:
        new = inheriting.create_again(tree, old, _newest_code(state, old), is_fresh=True, by=event.by)
    else:
        new = inheriting.repeat(tree, old, state.take(INHERITANCES, INHERITANCES.key(old.id)), event.by)
        new.step_epoch += isinstance(event.start, int)
    chains.append_retry(state, old, new, event.start)
    admission.retry_in_order(state, old, new)
    return Verdict(VerdictCode.ACCEPTED, execution_id=new.id)


def _newest_code(state: State, old: Execution) -> Deployed:
    return for_new_execution(state, Deployed(old.deployment_id, state.function_of(old)))


def _is_possible(state: State, cut: Cut) -> bool:
    source = state.execution(cut.source_id) if ids.is_execution_id(cut.source_id) else None
    if source is None or source.kind != "workflow" or source.phase != "finished" or source.is_kept:
        return False
    if source.continued_as is not None or not 1 <= cut.version <= source.ended_version + 1:
        return False
    last = state.require(ENTRIES, ENTRIES.numbered(source.id, cut.version - 1))
    return not cut.waits_again or (isinstance(last, history.JoinNext) and not last.closing)


def current_id(state: State, given_id: str) -> str:
    """The child or delay that stands for an id which code has handed out. Most stand for themselves."""
    if not (ids.is_delay_id(given_id) or ("." in given_id and ids.is_execution_id(given_id))):
        return given_id
    root_id = ids.root_id(given_id)
    root = state.execution(root_id) if chains.link_of(state, root_id) else None
    if root is None:
        return given_id
    # An id may also have been read off an earlier retry's tree.
    known_as = root.known_as or root_id
    new_id = ids.in_tree(state.require(LINKS, LINKS.key(known_as)).ids_lead_to or root_id, given_id)
    while not _exists(state, new_id):
        owner = _nearest_ancestor(state, new_id)
        if owner is None or not owner.is_kept:
            return new_id if early_answers.may_come(state, new_id) else given_id
        new_id = ids.in_tree(ids.root_id(owner.retry_of or ""), new_id)  # Its descendants are where it ran.
    return new_id


def verdict_while_copying(state: State, member_id: str) -> Verdict | None:
    """If a child or a delay may be missing only because a retry has not got to it yet."""
    if not (ids.is_execution_id(member_id) or ids.is_delay_id(member_id)) or _exists(state, member_id):
        return None
    owner = _nearest_ancestor(state, member_id)
    if owner is None or not owner.is_copying:
        return None
    return Verdict(VerdictCode.EARLY, f"the retry is still copying its history, and has no {member_id} yet")


def _exists(state: State, member_id: str) -> bool:
    if ids.is_delay_id(member_id):
        return state.get(DELAYS, DELAYS.key(member_id)) is not None
    return state.execution(member_id) is not None


def _nearest_ancestor(state: State, member_id: str) -> Execution | None:
    while member := ids.membership(member_id):
        if owner := state.execution(member.owner_id):
            return owner
        member_id = member.owner_id
    return None
