"""Deletes deployments that no execution needs.

A deletion begins with a control record, which keeps the deployment from gaining executions. When every
partition has folded that, they are counted, and a second record completes or abandons the deletion.
Any node can take the second step, and an activation before it abandons the deletion.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Literal

from tekhen.config.settings import Gc
from tekhen.formats import actors
from tekhen.log.clock import Clock
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.owners import Owners, ask_all
from tekhen.protocol.queries import AwaitControlRecord, ListDeploymentsInUse
from tekhen.registry.registry import Registry
from tekhen.scheduling.cancelling import gather

log = logging.getLogger(__name__)

Use = Literal["unfinished", "finished"]  # of the executions that a deployment has: any, or else all

# Whoever began a deletion has usually ended it by then.
_TAKE_OVER_AFTER_S = 5.0


async def uses(owners: Owners) -> dict[str, Use]:
    """By deployment, for those that have executions."""
    found: dict[str, Use] = {}
    for answer in await ask_all(owners, ListDeploymentsInUse()):
        for deployment_id, has_unfinished in answer.items():
            if found.get(deployment_id) != "unfinished":
                found[deployment_id] = "unfinished" if has_unfinished else "finished"
    return found


async def delete_unused(
    registry: Registry, owners: Owners, deployment_ids: Sequence[str], by: str | None = None
) -> list[str]:
    """Returns those that are deleted afterwards."""
    await gather(*(registry.begin_deletion(each, by=by) for each in deployment_ids))
    await end_deletions(registry, owners)
    return [each for each in deployment_ids if each in registry.deleted]


async def end_deletions(registry: Registry, owners: Owners) -> None:
    if begun := dict(registry.begun_deletions):
        await ask_all(owners, AwaitControlRecord(registry.deletion_steps[-1].control_offset))
        used = await uses(owners)
        await gather(
            *(registry.end_deletion(each, attempt, is_used=each in used) for each, attempt in begun.items())
        )


def past_limits(registry: Registry, *, keep_newest: int | None, unused_before_ms: int | None) -> list[str]:
    """The inactive deployments that are past either limit, oldest first."""
    oldest_first = list(registry.stored)
    surplus = set(oldest_first[: max(len(oldest_first) - keep_newest, 0)] if keep_newest is not None else ())
    return [
        each
        for each in oldest_first
        if each not in (registry.active_id, registry.enqueued_id)
        and (
            each in surplus
            or (unused_before_ms is not None and registry.inactive_since_ms[each] < unused_before_ms)
        )
    ]


class DeploymentSweep:
    """Applies `retention.deployments`, and ends the deletions of nodes that have died meanwhile."""

    def __init__(self, registry: Registry, owners: Owners, gc: Gc, clock: Clock) -> None:
        self._registry = registry
        self._owners = owners
        self._gc = gc
        self._retention = gc.in_force("deployments")
        self._clock = clock

    async def serve(self) -> None:
        refusal = ""
        while True:
            while self._retention is None and not self._registry.begun_deletions:
                await self._registry.wait_for_change()
            interval_s = self._gc.interval.total_ms / 1000
            await asyncio.sleep(_TAKE_OVER_AFTER_S if self._retention is None else interval_s)
            try:
                await self._sweep()
            except Unavailable as error:
                log.debug("deployments are not swept this time: %s", error)
            except StorageError as error:
                if refusal != (refusal := str(error)):
                    log.warning("Deployments cannot be deleted: %s", refusal)

    async def _sweep(self) -> None:
        registry, retention = self._registry, self._retention
        await end_deletions(registry, self._owners)
        if retention is None:
            return
        old = past_limits(
            registry,
            keep_newest=retention.max_count or None,
            unused_before_ms=self._clock.now_ms() - retention.max_age.total_ms,
        )
        used = await uses(self._owners) if old else {}
        if unused := [each for each in old if each not in used][: self._gc.batch_size]:
            for deployment_id in await delete_unused(registry, self._owners, unused, actors.RETENTION):
                log.info("Retention has deleted %s", deployment_id)
