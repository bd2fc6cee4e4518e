"""A refused record of a public topic stays refused when it is delivered again, and makes one dead letter."""

from tekhen.formats.events import Verdict
from tekhen.formats.fold.state import State
from tekhen.formats.outputs import DeadLetter, Delivery
from tekhen.formats.tables import REFUSED_DELIVERIES


def earlier_refusal(state: State, target_id: str, delivery: Delivery) -> Verdict | None:
    return state.get(REFUSED_DELIVERIES, _key(target_id, delivery))


def refuse(state: State, target_id: str, delivery: Delivery, verdict: Verdict) -> None:
    state.put(REFUSED_DELIVERIES, _key(target_id, delivery), verdict)
    state.emit("dead-letters", DeadLetter(delivery, verdict.message, target_id))


def _key(target_id: str, delivery: Delivery) -> bytes:
    place = f"{delivery.topic} {delivery.partition} {delivery.offset} {delivery.time_ms}"
    return REFUSED_DELIVERIES.named(target_id, place)
