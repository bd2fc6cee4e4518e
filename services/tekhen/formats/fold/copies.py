"""Kept verdicts, for events that do not name the state that they apply to.

Such an event could have another effect if it came again later: a pause after an unpause, or a refused
submission after its function was deployed. So the target's tree keeps the verdict, and a copy gets that.
"""

from collections.abc import Callable

from msgspec.structs import asdict, astuple

from tekhen.formats import ids
from tekhen.formats.events import (
    Action,
    MessageEvent,
    MessageRequested,
    Request,
    StubAnswered,
    Submitted,
    Verdict,
    VerdictCode,
)
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.outputs import DeadLetter, Delivery
from tekhen.formats.rows import KeptVerdict
from tekhen.formats.tables import VERDICTS

Decide = Callable[[], Verdict]


def decide_action(tree: Tree, action: Action, decide: Decide) -> Verdict:
    key = _key(tree.root_id, f"action {action.action_id}")
    if kept := _kept(tree.state, key):
        return kept
    verdict = decide()
    # These two are frequent, and the row that they create or finish shows that they succeeded.
    if not (verdict.succeeded and isinstance(action, Submitted | StubAnswered)):
        _keep(tree, key, verdict)
    return verdict


def decide_request(tree: Tree, request: Request, decide: Decide) -> Verdict:
    key = _key(request.id, f"request {request.id} {request.caller_id} {request.caller_version}")
    if kept := _kept(tree.state, key):
        return kept
    verdict = decide()
    if verdict.code is not VerdictCode.EARLY:  # The caller sends the same request again.
        _keep(tree, key, verdict)
    return verdict


def decide_message(tree: Tree, event: MessageEvent, decide: Decide) -> Verdict:
    """Only a refusal is kept here. A mailbox knows the messages that it has accepted."""
    if isinstance(event, MessageRequested):
        key = _key(event.id, f"request {event.id} {event.caller_id} {event.caller_version}")
    elif event.action_id:
        key = _key(event.id, f"action {event.action_id}")
    else:
        return decide()
    if kept := _kept(tree.state, key):
        return kept
    verdict = decide()
    if not verdict.succeeded and verdict.code is not VerdictCode.EARLY:
        _keep(tree, key, verdict)
    return verdict


def decide_delivery(tree: Tree, target_id: str, delivery: Delivery, decide: Decide) -> Verdict:
    if kept := _kept(tree.state, _delivery_key(tree.state, target_id, delivery)):
        return kept
    verdict = decide()
    if not verdict.succeeded:
        refuse_delivery(tree, target_id, delivery, verdict)
    return verdict


def refuse_delivery(tree: Tree, target_id: str, delivery: Delivery, verdict: Verdict) -> None:
    """The record of a public topic becomes one dead letter, however often it is delivered."""
    state = tree.state
    key = _delivery_key(state, target_id, delivery)
    kept = state.get(VERDICTS, key)
    if kept is None or kept.succeeded:
        _keep(tree, key, verdict)
        state.emit("dead-letters", DeadLetter(delivery, verdict.message, target_id))


def keep_waiting(tree: Tree, target_id: str, delivery: Delivery, verdict: Verdict) -> None:
    """Otherwise a copy could reach a retry's stub, while the first becomes a dead letter."""
    _keep(tree, _delivery_key(tree.state, target_id, delivery), verdict)


def _delivery_key(state: State, target_id: str, delivery: Delivery) -> bytes:
    """An answer that was passed on to a retry has the same key under either id."""
    if "." in target_id and ids.is_execution_id(target_id):
        root = state.execution(ids.root_id(target_id))
        if root is not None and root.known_as is not None:
            target_id = ids.in_tree(root.known_as, target_id)
    place = f"{delivery.topic} {delivery.partition} {delivery.offset} {delivery.time_ms}"
    return _key(target_id, f"delivery {target_id} {place}")


def _key(target_id: str, identity: str) -> bytes:
    return key_of(ids.root_id(target_id), identity)


def key_of(root_id: str, identity: str) -> bytes:
    """A refused id may be too short, and its key must not become that of another table."""
    return VERDICTS.named(root_id[: ids.ROOT_CHARS].ljust(ids.ROOT_CHARS), identity)


def name_of(key: bytes) -> tuple[str, str]:
    """The arguments of `key_of`."""
    text = key.decode()
    return text[1 : 1 + ids.ROOT_CHARS], text[ids.ROOT_CHARS + 3 :]


def _keep(tree: Tree, key: bytes, verdict: Verdict) -> None:
    tree.state.put(VERDICTS, key, KeptVerdict(**asdict(verdict), kept_us=tree.now_us))


def _kept(state: State, key: bytes) -> Verdict | None:
    kept = state.get(VERDICTS, key)
    if kept is None:
        return None
    if not kept.succeeded:
        return Verdict(*astuple(kept)[:-1])
    return Verdict(VerdictCode.REPEATED, execution_id=kept.execution_id)
