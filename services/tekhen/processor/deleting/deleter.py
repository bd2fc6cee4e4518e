"""Deletes trees of one partition. It looks before it appends, so that a refusal costs no record."""

import asyncio
import time

from tekhen.formats import ids
from tekhen.formats.events import (
    ACCEPTED,
    REPEATED,
    DeleteRequested,
    TerminateRequested,
    TreeEvent,
    Verdict,
    VerdictCode,
)
from tekhen.formats.fold import chains, deleting
from tekhen.formats.rows import Execution
from tekhen.processor.context import PartitionContext
from tekhen.protocol.actions import identified
from tekhen.protocol.queries import DeleteTrees, Deletion
from tekhen.scheduling.cancelling import gather

# Both together are less than the time in which a query must be answered.
_STOP_WITHIN_S, _REMOVE_WITHIN_S = 4.0, 2.5
_LOOK_EVERY_S = 0.02


class Deleter:
    def __init__(self, context: PartitionContext, tombstone_ms: int) -> None:
        self._store = context.store
        self._proposals = context.proposals
        self._tombstone_ms = tombstone_ms

    async def delete(self, query: DeleteTrees) -> list[Deletion]:
        deletions = await gather(*(self._delete(each, query) for each in query.ids))
        if not query.by_retention:  # Until then, their children are counted, and keep a deployment in use.
            give_up_s = time.monotonic() + _REMOVE_WITHIN_S
            while any(map(self._is_being_removed, query.ids)) and time.monotonic() < give_up_s:  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_EVERY_S)
        return deletions

    def _is_being_removed(self, run_id: str) -> bool:
        removals = self._store.removals
        return bool(removals) and (
            run_id in removals or chains.stable_id(self._store.state(), run_id) in removals
        )

    def _target(self, execution_id: str, query: DeleteTrees) -> Execution | None:
        state, target = self._store.state(), self._store.execution(execution_id)
        if target is None:
            return (
                chains.newest(state, execution_id)
                if query.is_for_whole_chain and "." not in execution_id
                else None
            )
        # Whoever clears out a deployment means the parent too, which a child's last run goes with.
        while query.spares_later_runs and target and target.began_as and target.is_child:
            if deleting.runs(state, target)[-1].continued_as:
                break
            target = self._store.execution(ids.root_id(target.began_as))
        return target

    async def _delete(self, execution_id: str, query: DeleteTrees) -> Deletion:
        unchanged_since_us = query.unchanged_since_us
        may_wait = not query.dry_run and (query.force or not query.by_retention)
        give_up_s = time.monotonic() + (_STOP_WITHIN_S if may_wait else 0)
        while (target := self._target(execution_id, query)) is not None:
            state = self._store.state()
            refusal = deleting.obstacle(state, target, whole_chain=query.is_for_whole_chain)
            if refusal is not None and refusal.code is VerdictCode.FORBIDDEN:
                return Deletion(refusal)
            deciding = deleting.deciding_runs(state, target, whole_chain=query.is_for_whole_chain)
            if (
                unchanged_since_us is not None
                and deleting.last_change_us(state, deciding) > unchanged_since_us
            ):
                return Deletion(Verdict(VerdictCode.STALE))
            if refusal is not None and refusal.code is VerdictCode.CONFLICT and query.force:
                refusal, unchanged_since_us = (
                    await self._terminate(target, deciding, query),
                    None,
                )
            if refusal is None:
                count = len(deciding) if query.dry_run else deleting.count(state, deciding)
                verdict = (
                    ACCEPTED if query.dry_run else await self._append(target.id, query, unchanged_since_us)
                )
                return Deletion(verdict, count if verdict.code is VerdictCode.ACCEPTED else 0)
            if refusal.code is not VerdictCode.EARLY or time.monotonic() >= give_up_s:
                return Deletion(refusal)
            await asyncio.sleep(_LOOK_EVERY_S)
        if self._store.tombstone(execution_id) is None:
            return Deletion(Verdict(VerdictCode.NOT_FOUND, f"{execution_id} does not exist"))
        if query.dry_run or query.by_retention:
            return Deletion(REPEATED)
        return Deletion(await self._append(execution_id, query, None))  # It may make an erasure due.

    async def _terminate(
        self, root: Execution, deciding: list[Execution], query: DeleteTrees
    ) -> Verdict | None:
        """A tree is deleted only once it has finished, so that its work stops and its result is published."""
        state = self._store.state()
        going_on = [each for run in deciding for each in deleting.unfinished(state, run)]
        if any(each.deployment_id == state.partition.active_deployment_id for each in going_on):
            message = (
                f"{root.id} cannot be deleted: it is unfinished in the active deployment; terminate it first"
            )
            return Verdict(VerdictCode.CONFLICT, message)
        if query.dry_run:
            return None
        for each in going_on:
            if not each.terminating:
                event = TerminateRequested(each.id, is_one_of_many=not query.is_for_whole_chain, by=query.by)
                await self._proposals.append_with_retry(identified(event))
        return Verdict(VerdictCode.EARLY, f"{root.id} has been terminated, and is still stopping")

    async def _append(self, execution_id: str, query: DeleteTrees, unchanged_since_us: int | None) -> Verdict:
        event: TreeEvent = DeleteRequested(
            execution_id,
            self._tombstone_ms,
            query.by_retention,
            unchanged_since_us,
            query.spares_later_runs,
            by=query.by,
        )
        # An age is enough to make a late copy harmless, and a refusal then leaves no verdict behind.
        return await self._proposals.append_with_retry(
            identified(event) if unchanged_since_us is None else event
        )
