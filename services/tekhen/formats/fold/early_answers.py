"""Answers from a topic that arrive before their stub. Topics are not ordered with each other."""

from tekhen.formats import actors, ids, limits
from tekhen.formats.events import ACCEPTED, REPEATED, StubAnswered, Verdict, VerdictCode
from tekhen.formats.fold import copies, stubs
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.outputs import Delivery
from tekhen.formats.rows import EarlyAnswer, EarlyAnswers
from tekhen.formats.tables import EARLY_ANSWERS, JOIN_SETS
from tekhen.formats.values import When

_WAITING = Verdict(VerdictCode.ACCEPTED, "it waits for its stub")


def may_come(state: State, stub_id: str) -> bool:
    """Whether an execution that does not exist can still be created."""
    member = ids.membership(stub_id)
    while member is not None:
        owner = state.execution(member.owner_id)
        if owner is not None:
            if owner.inheriting:  # Even a retry that has been stopped finishes its copy.
                return True
            if owner.kind not in ("workflow", "webhook") or owner.ending or owner.phase == "finished":
                return False
            join_set = state.get(JOIN_SETS, JOIN_SETS.named(owner.id, member.join_set))
            return join_set is None or (not join_set.closed and join_set.children < member.number)
        member = ids.membership(member.owner_id)
    return True


def answer_or_keep(tree: Tree, event: StubAnswered, delivery: Delivery) -> Verdict:
    verdict = stubs.answer(tree, event.id, event.arm, event.value, actors.topic(delivery.topic))
    if verdict.code is not VerdictCode.NOT_FOUND:
        return verdict
    key = EARLY_ANSWERS.key(event.id)
    row = tree.state.get(EARLY_ANSWERS, key)
    if row is not None and any(each.delivery == delivery for each in row.answers):
        return REPEATED  # A short retention has removed its kept verdict.
    if not may_come(tree.state, event.id):
        return _never(event.id)
    if row is None:
        row = EarlyAnswers(event.id, [])
        tree.state.put(EARLY_ANSWERS, key, row)
        tree.state.partition.awaited_stubs += 1
    elif len(row.answers) == limits.EARLY_ANSWERS:
        return Verdict(
            VerdictCode.NOT_FOUND, f"{verdict.message}, and {len(row.answers)} answers already wait for it"
        )
    expires_us = tree.instant_us(When(in_ms=limits.EARLY_ANSWER_MS))
    row.answers.append(EarlyAnswer(event.arm, event.value, delivery, expires_us))
    copies.keep_waiting(tree, event.id, delivery, _WAITING)
    return _WAITING


def deliver(tree: Tree, child_id: str) -> None:
    """Gives a new child the answers that have waited for it, in their order."""
    if tree.state.partition.awaited_stubs and (
        row := tree.state.get(EARLY_ANSWERS, EARLY_ANSWERS.key(child_id))
    ):
        for early in row.answers:
            verdict = stubs.answer(tree, child_id, early.arm, early.value, actors.topic(early.delivery.topic))
            if not verdict.succeeded:
                copies.refuse_delivery(tree, child_id, early.delivery, verdict)
        _remove(tree.state, row)


def expire(tree: Tree, row: EarlyAnswers) -> Verdict:
    """Makes dead letters of those that have waited too long, or of all if the stub cannot come."""
    if may_come(tree.state, row.id):
        verdict = Verdict(
            VerdictCode.NOT_FOUND, f"there is no execution {row.id}, and none came within a day"
        )
        expired = [early for early in row.answers if early.expires_us <= tree.now_us]
    else:
        verdict, expired = _never(row.id), row.answers
    if not expired:
        return tree.too_early(row.answers[0].expires_us)
    for early in expired:
        copies.refuse_delivery(tree, row.id, early.delivery, verdict)
    row.answers = [early for early in row.answers if early not in expired]
    if not row.answers:
        _remove(tree.state, row)
    return ACCEPTED


def _remove(state: State, row: EarlyAnswers) -> None:
    state.take(EARLY_ANSWERS, EARLY_ANSWERS.key(row.id))
    state.partition.awaited_stubs -= 1


def _never(stub_id: str) -> Verdict:
    return Verdict(
        VerdictCode.NOT_FOUND, f"there is no execution {stub_id}, and its parent can no longer create it"
    )
