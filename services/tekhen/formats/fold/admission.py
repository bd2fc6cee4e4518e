"""A run's side of its limits. After each event, the places that it has are made those that it should have."""

from collections.abc import Iterator

from msgspec.structs import replace

from tekhen.formats import ids
from tekhen.formats.catalog import ACTIVITY_KINDS, Limit
from tekhen.formats.events import Grant, Join, Leave, Review, Verdict, VerdictCode
from tekhen.formats.fold import function_pauses, gates
from tekhen.formats.fold.state import State
from tekhen.formats.fold.tree import Tree
from tekhen.formats.limiters import Admission, Gate, GateKind, Place
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ORDER_GATES
from tekhen.formats.values import Failure

_REFUSAL = Verdict(VerdictCode.STALE, "it has to wait for a limit")


def start(tree: Tree, run: Execution) -> Verdict | None:
    """Lets an attempt or a workflow's code begin, or refuses: a limit may have come since it was offered."""
    if not tree.state.partition.has_limits:
        return None
    if follow(tree, run) is not None or run.waits_at is not None:
        tree.state.touched[run.id] = run
        return _REFUSAL
    if (admission := run.admission) is not None:
        admission.has_started = True
        if admission.is_at_rate:
            place = admission.places.pop()
            tree.state.notes.append(Leave(place.gate.limiter_id, place.ticket, tree.now_us))
    return None


def take_grant(state: State, note: Grant, now_us: int) -> None:
    run = state.execution(note.id)
    admission = (run and run.admission) or Admission()
    for index, place in enumerate(admission.places):
        if place.ticket == note.ticket:
            admission.places[index] = replace(place, is_granted=True)
            if note.not_before_us > now_us:
                admission.not_before_us = note.not_before_us
            return
    state.notes.append(Leave(note.limiter_id, note.ticket))  # Its first may have overtaken the join.


def adopt(state: State, run: Execution, place: Place) -> None:
    """Gives a new run the position that was reserved for it."""
    run.admission = Admission([place])
    state.partition.has_limits, state.touched[run.id] = True, run
    state.unconfirmed.add(run.id)


def join_order(state: State, run: Execution, gate: Gate) -> None:
    """For a new run that has no reserved position: it joins its key's queue at the back."""
    adopt(state, run, Place(gate, f"{run.id} order"))


def retry_in_order(state: State, failed: Execution, retry: Execution) -> None:
    if state.partition.has_limits and (gate := state.take(ORDER_GATES, ORDER_GATES.key(failed.id))):
        join_order(state, retry, gate)


def rules_of(state: State, run: Execution) -> dict[GateKind, Limit]:
    """The active deployment's, whatever code the run is on."""
    active = state.function(state.partition.active_deployment_id, run.ffqn)
    return gates.rules(active if active is not None and active.kind == run.kind else state.function_of(run))


def follow(tree: Tree, run: Execution) -> Failure | None:
    """Gives the failure that the run must end with, if it would wait for its own ancestor."""
    state = tree.state
    if run.phase == "finished":
        places = run.admission.places if run.admission else []
        if places and places[0].gate.kind == "order" and run.outcome != "ok":
            state.put(ORDER_GATES, ORDER_GATES.key(run.id), places[0].gate)
        _leave(state, places)
        run.admission = None
        return None
    rules = rules_of(state, run)
    if run.admission is None:
        if not rules:
            return None
        run.admission = Admission(has_started=_has_begun(run))
    admission, before = run.admission, run.admission.places
    places = _places(tree, run, admission, _wanted(state, run, admission, rules))
    if run.is_child and not admission.has_started and (failure := _deadlock(state, run, places)):
        return failure
    tickets, had = {place.ticket for place in places}, {place.ticket for place in before}
    if tickets == had and run.id not in state.unconfirmed:
        admission.places = places
        return None
    state.unconfirmed.discard(run.id)
    admission.places = places
    _leave(state, [place for place in before if place.ticket not in tickets])
    if not (admission.is_at_rate and places[-1].is_granted):
        admission.not_before_us = 0
    for index, place in enumerate(places):
        if not place.is_granted:
            state.notes.append(Join(place.gate.limiter_id, tuple(places[index:])))
            break
        if place.ticket not in had:
            state.notes.append(Join(place.gate.limiter_id, (place,), is_running=True))
    return None


def _has_begun(run: Execution) -> bool:
    if run.kind in ACTIVITY_KINDS:
        return run.phase == "locked"
    return not run.inheriting and (run.run is not None or run.phase == "blocked")  # A retry may begin so.


def _leave(state: State, places: list[Place]) -> None:
    state.notes.extend(Leave(place.gate.limiter_id, place.ticket) for place in places)


def _wanted(
    state: State, run: Execution, admission: Admission, rules: dict[GateKind, Limit]
) -> dict[GateKind, Limit]:
    """The limits at which it should now hold or await a place."""
    if admission.has_started and (run.kind == "workflow" or run.phase == "locked"):
        return {kind: rule for kind, rule in rules.items() if kind == "concurrency"}
    if run.paused or run.ending or run.awaits_parent:
        return {}
    if run.phase == "pending" and not run.due:
        held = [place.gate for place in admission.places if place.is_granted]
        return {
            gate.kind: rule
            for gate in held
            if gate.kind == "concurrency"
            and (rule := rules.get(gate.kind))
            and rule.key is not None
            and gates.is_same_queue(rule, gate.rule)
        }
    # A pause does not hold back a retry's children, so its limits have to.
    if run.inheriting or not function_pauses.current(state).covers(run.ffqn):
        return rules
    wanted = {}
    for kind, rule in rules.items():  # It keeps its turn, unless that would stop all of a group.
        if rule.group is not None and rule.key is None:
            break
        wanted[kind] = rule
    return wanted


def _places(tree: Tree, run: Execution, admission: Admission, wanted: dict[GateKind, Limit]) -> list[Place]:
    state, own = tree.state, {place.gate.kind: place for place in admission.places}
    control_offset = state.partition.active_control_offset
    if run.kind in ACTIVITY_KINDS and admission.has_started and run.phase != "locked":
        admission.has_started = False
        if "concurrency" in own and own["concurrency"].gate.rule.key is None:
            del own["concurrency"]
    places = [own["order"]] if "order" in own else []
    for kind, rule in wanted.items():
        place = own.get(kind)
        if place is None or not gates.is_same_queue(rule, place.gate.rule):
            admission.tickets += 1
            params = "" if rule.key is None else tree.created(run).params
            gate = gates.of(kind, state.function_of(run), rule, params, control_offset)
            # What runs already takes a place at once, even beyond the limit.
            place = Place(gate, f"{run.id} {admission.tickets}", admission.has_started)
            own.clear()  # It must not hold a later place while it waits for this one.
        elif rule != place.gate.rule:
            place = replace(place, gate=replace(place.gate, rule=rule, control_offset=control_offset))
            state.notes.append(Review(place.gate.limiter_id, place.gate))
        places.append(place)
    return places


def _deadlock(state: State, run: Execution, places: list[Place]) -> Failure | None:
    gate = next(
        (each.gate for each in places if each.gate.kind == "concurrency" and not each.is_granted), None
    )
    if gate is None:
        return None
    for ancestor in _ancestors(state, run):
        held = ancestor.admission.places if ancestor.admission else []
        if any(place.gate.limiter_id == gate.limiter_id for place in held):
            scope = gate.ffqn if gate.rule.group is None else f"the group {gate.rule.group}"
            reason = (
                f"it needs the concurrency limit of {scope}, "
                f"of which its ancestor {ancestor.id} holds a place"
            )
            return Failure("uncategorized", reason)
    return None


def _ancestors(state: State, run: Execution) -> Iterator[Execution]:
    while (member := ids.membership(run.began_as or run.id)) and (owner := state.execution(member.owner_id)):
        yield (run := owner)
