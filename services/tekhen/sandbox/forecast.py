"""What a deployment would do to an unfinished workflow, by the rules and the replay that would do it."""

from typing import Literal, NamedTuple

from tekhen.deployment.model import Deployment
from tekhen.formats import history
from tekhen.formats.fold import upgrades
from tekhen.formats.fold.upgrades import Change
from tekhen.formats.recordings import Recording
from tekhen.sandbox.replay import Fault, replay, try_upgrade
from tekhen.sandbox.server.supervisor import Sandbox

Fate = Literal["unchanged", "upgrade", "stay", "fail", "ending"]


class Forecast(NamedTuple):
    fate: Fate
    fault: Fault | None = None


async def forecast(sandbox: Sandbox, recording: Recording, candidate: Deployment) -> Forecast:
    if recording.run.has_ended:
        return Forecast("ending")
    own = recording.run.function
    offered = candidate.functions.get(own.ffqn)
    change = upgrades.change(own, offered)
    if offered is None or change in (Change.REMOVED, Change.PINNED):
        return Forecast("stay")
    if change is Change.NONE:
        return Forecast("unchanged")
    if change is Change.TAKEOVER:
        if fault := (await replay(sandbox, recording, candidate)).fault:
            return Forecast("fail", fault)
        return Forecast("unchanged" if offered.component_digest == own.component_digest else "upgrade")
    fault = (await try_upgrade(sandbox, recording, candidate)).fault
    fault = fault or _earlier_failure(recording, offered.component_digest)
    return Forecast("stay", fault) if fault else Forecast("upgrade")


def _earlier_failure(recording: Recording, digest: str) -> Fault | None:
    for entry in recording.entries:
        if isinstance(entry, history.UpgradeFinished) and entry.failure and entry.component_digest == digest:
            return Fault("failure", f"this code is not tried again, since it failed before: {entry.failure}")
    return None
