"""Finds tasks for the claims that wait at one gateway.

Claims for the same functions share one waiting query at each owner. It starts nothing, so it can be dropped.
Partitions that have tasks queue up, and the oldest claim takes from the first of them.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from random import shuffle
from typing import Any, NamedTuple

from aiohttp import web

from tekhen.formats.events import Attempt, AttemptEnded, Interrupted
from tekhen.formats.values import Run
from tekhen.gateway.tasks import tokens
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import AwaitTasks, ClaimedTask, ClaimTasks
from tekhen.scheduling.cancelling import gather

_EXECUTOR_ID = "Exr_" + "0" * 26  # Outside workers have no identity.
_WATCH_MS = 15_000
_RETRY_S = 0.25
_LAST_LOOK_S = 2.0
_HAND_BACK_ON_STOP_S = 1.0
_UNDELIVERED = Interrupted("its worker had gone before it got the task")


class Claim(NamedTuple):
    functions: frozenset[str]
    most: int
    wait_s: float
    lease_ms: int


class Task(NamedTuple):
    token: tokens.Token
    attempt: Attempt


class _Watch:
    """Of one set of functions."""

    def __init__(self) -> None:
        self.claims = 0
        self.watched: set[int] = set()
        self.ready: asyncio.Queue[int] = asyncio.Queue()
        self.queued: set[int] = set()
        self.expiry: asyncio.TimerHandle | None = None


class Claims:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._watches: dict[frozenset[str], _Watch] = {}
        self._deadlines: set[asyncio.Timeout] = set()
        self._watchers: set[asyncio.Task[Any]] = set()
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    async def take(self, claim: Claim) -> list[Task]:
        give_up_s = asyncio.get_running_loop().time() + claim.wait_s
        while claim.wait_s and (partition := await self._next_ready(claim.functions, give_up_s)) is not None:
            try:
                if tasks := await self._take_from(partition, claim):
                    return tasks
            except Unavailable:
                await asyncio.sleep(_RETRY_S)
        return [] if self._is_stopping else await self._take_from_any(claim)

    async def _next_ready(self, functions: frozenset[str], give_up_s: float) -> int | None:
        if self._is_stopping or asyncio.get_running_loop().time() >= give_up_s:
            return None
        watch = self._watches.get(functions) or self._watches.setdefault(functions, _Watch())
        watch.claims += 1
        for partition in set(range(self._owners.partitions)) - watch.watched - watch.queued:
            self._begin_watching(functions, watch, partition)
        deadline = asyncio.timeout_at(give_up_s)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                partition = await watch.ready.get()
        except TimeoutError:
            return None
        else:
            watch.queued.remove(partition)
            self._begin_watching(functions, watch, partition)
            return partition
        finally:
            self._deadlines.discard(deadline)
            watch.claims -= 1
            self._forget_if_unused(functions, watch)

    def _begin_watching(self, functions: frozenset[str], watch: _Watch, partition: int) -> None:
        watch.watched.add(partition)
        _start(self._watchers, self._watch(functions, watch, partition))

    async def _watch(self, functions: frozenset[str], watch: _Watch, partition: int) -> None:
        try:
            while watch.claims:
                try:
                    if await self._owners.ask(partition, AwaitTasks(functions, _WATCH_MS)):
                        watch.queued.add(partition)
                        watch.ready.put_nowait(partition)
                        return
                except (Unavailable, StorageError):
                    await asyncio.sleep(_RETRY_S)
        finally:
            watch.watched.remove(partition)
            self._forget_if_unused(functions, watch)

    def _forget_if_unused(self, functions: frozenset[str], watch: _Watch) -> None:
        """It is kept for a while, since a worker's next claim must find the partitions in the same order."""
        if not (watch.claims or watch.watched) and watch.expiry is None:
            watch.expiry = asyncio.get_running_loop().call_later(_WATCH_MS / 1000, self._expire, functions)

    def _expire(self, functions: frozenset[str]) -> None:
        watch = self._watches[functions]
        watch.expiry = None
        if not (watch.claims or watch.watched):
            del self._watches[functions]

    async def _take_from_any(self, claim: Claim) -> list[Task]:
        """Asks afresh, so that an empty answer is true of all that was acknowledged before the claim."""
        query = AwaitTasks(claim.functions, 0)
        looks = {
            asyncio.ensure_future(self._owners.ask(number, query)): number
            for number in range(self._owners.partitions)
        }
        try:
            done, _ = await asyncio.wait(looks, timeout=_LAST_LOOK_S)
        finally:
            for look in looks:
                look.cancel()
        answered = [look for look in looks if look in done and look.exception() is None]
        if not answered:
            raise Unavailable("no partition's owner answers")
        shuffle(answered)
        for look in answered:
            if look.result() and (tasks := await self._take_from(looks[look], claim)):
                return tasks
        return []

    async def _take_from(self, partition: int, claim: Claim) -> list[Task]:
        secrets = {tokens.run_id_of(each): each for each in (tokens.new_secret() for _ in range(claim.most))}
        query = ClaimTasks(
            claim.functions, tuple(Run(_EXECUTOR_ID, each) for each in secrets), claim.lease_ms
        )
        asking = _start(self._in_flight, self._owners.ask(partition, query))
        try:
            claimed: list[ClaimedTask] = await asyncio.shield(asking)
        except (asyncio.CancelledError, Unavailable):
            _start(self._in_flight, self._hand_back(partition, query, asking))
            raise
        return [Task(tokens.Token(secrets[each.run_id], each.id), each.attempt) for each in claimed]

    async def _hand_back(self, partition: int, query: ClaimTasks, asking: asyncio.Task[Any]) -> None:
        """Nobody has these tokens. If this fails too, their leases lapse."""
        with suppress(Unavailable, StorageError):
            try:
                claimed = await asking
            except Unavailable:  # Some may have started all the same.
                claimed = await self._owners.ask(
                    partition, ClaimTasks(frozenset(), query.runs, query.lease_ms)
                )
            ends = (AttemptEnded(each.id, each.run_id, _UNDELIVERED) for each in claimed)
            await gather(*map(self._owners.propose, ends))

    async def end_all(self, _app: web.Application) -> None:
        self._is_stopping = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def close(self, _app: web.Application) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_HAND_BACK_ON_STOP_S)
        tasks = self._watchers | self._in_flight
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _start(tasks: set[asyncio.Task[Any]], work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


CLAIMS = web.AppKey("claims", Claims)
