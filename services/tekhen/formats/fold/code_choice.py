"""Which deployment's code runs a function."""

from typing import NamedTuple

from tekhen.formats.catalog import Function
from tekhen.formats.fold.state import State
from tekhen.formats.rows import Execution


class Deployed(NamedTuple):
    deployment_id: str
    function: Function


def for_new_execution(state: State, asked: Deployed) -> Deployed:
    """The active code, as long as it still is the function that the caller was checked against."""
    active_id = state.partition.active_deployment_id
    if active_id == asked.deployment_id:
        return asked
    active = state.function(active_id, asked.function.ffqn)
    if active is not None and _is_same_function(active, asked.function):
        return Deployed(active_id, active)
    return asked


def for_next_run(state: State, execution: Execution) -> Deployed:
    """The code that an execution started on, unless the active code takes over by name."""
    own = Deployed(execution.deployment_id, state.function_of(execution))
    newest = for_new_execution(state, own)
    return newest if newest is not own and takes_over(newest.function, own.function) else own


def takes_over(active: Function, own: Function) -> bool:
    return active.locking_strategy == "by_ffqns" and _is_same_function(active, own)


def _is_same_function(active: Function, other: Function) -> bool:
    return active.kind == other.kind and active.signature.is_interchangeable_with(other.signature)
