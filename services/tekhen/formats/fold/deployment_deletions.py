"""Keeps a deployment from gaining executions once its deletion has begun.

Its executions are counted only after every partition has folded that, so a count of none stays true.
"""

from msgspec.structs import replace

from tekhen.formats.events import ACCEPTED, DeploymentDeletionCopied, Verdict, VerdictCode
from tekhen.formats.fold.state import State
from tekhen.formats.tables import DEPLOYMENT_DELETIONS


def apply(state: State, event: DeploymentDeletionCopied) -> Verdict:
    key = DEPLOYMENT_DELETIONS.key(event.deployment_id)
    known = state.get(DEPLOYMENT_DELETIONS, key)
    if known is not None and known.control_offset >= event.control_offset:
        return Verdict(VerdictCode.STALE, "the partition has this step, or a later one")
    state.put(DEPLOYMENT_DELETIONS, key, replace(event, ffqns=()))
    state.remove_functions(event.deployment_id, event.ffqns)
    return ACCEPTED


def refusal(state: State, deployment_id: str) -> Verdict | None:
    """Why an event may not put an execution on this deployment."""
    if deployment_id == state.partition.active_deployment_id:
        return None
    known = state.get(DEPLOYMENT_DELETIONS, DEPLOYMENT_DELETIONS.key(deployment_id))
    if known is None or known.step == "abandoned":
        return None
    if known.step == "begun":
        return Verdict(VerdictCode.EARLY, f"{deployment_id} is about to be deleted, unless it is in use")
    return Verdict(VerdictCode.FORBIDDEN, f"{deployment_id} has been deleted")
