"""Routes a request to its partition's owner, on this node or another, and follows a partition that moves."""

import asyncio
from contextlib import suppress
from typing import Any, cast

from tekhen.cluster.directory import Directory
from tekhen.cluster.peers import Call
from tekhen.cluster.reachability import Reachability
from tekhen.formats import ids
from tekhen.formats.events import Proposal, Verdict
from tekhen.protocol.actions import identified
from tekhen.protocol.errors import Moved, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import (
    Answer,
    AnyQuery,
    AwaitChanges,
    AwaitExecution,
    AwaitLogs,
    AwaitTasks,
    Query,
)
from tekhen.scheduling.cancelling import gather

_TIMEOUT_S = 9.0
_RETRY_S = 0.05


class Router:
    def __init__(
        self, partitions: int, directory: Directory, reachability: Reachability, local: Owners | None
    ) -> None:
        self.partitions = partitions
        self._directory = directory
        self._reachability = reachability
        self._local = local

    async def propose(self, event: Proposal) -> Verdict:
        call = Call(ids.partition_of(event.id, self.partitions), event=identified(event))
        return cast("Verdict", await self._deliver(call, _TIMEOUT_S))

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        call = Call(partition, query=cast("AnyQuery", query))
        waits_s = 0.0
        if isinstance(call.query, AwaitExecution | AwaitChanges | AwaitLogs | AwaitTasks):
            waits_s = call.query.timeout_ms / 1000
        return cast("Answer", await self._deliver(call, _TIMEOUT_S + waits_s))

    async def ask_processors(self, partition: int, query: Query[Answer]) -> list[Answer]:
        call = Call(partition, query=cast("AnyQuery", query))
        asked = [self._call_node(url, call) for url in self._directory.processors()]
        asked += [call.on(self._local)] if self._local else []
        return await gather(*asked)

    async def _call_node(self, url: str, call: Call) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                return await self._reachability.call(url, call)
        except (Moved, TimeoutError):
            raise Unavailable(f"the node at {url} does not answer") from None
        except Unavailable as error:
            raise Unavailable(f"the node at {url}: {error}") from None

    async def _deliver(self, call: Call, timeout_s: float) -> Any:
        cause = f"the owner of partition {call.partition} did not answer in time"
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while True:
                    try:
                        return await self._try(call)
                    except Moved as moved:
                        cause = str(moved)
                    await asyncio.sleep(_RETRY_S)
        raise Unavailable(cause)

    async def _try(self, call: Call) -> Any:
        if self._local is not None:
            try:
                return await call.on(self._local)
            except Moved as moved:
                if moved.maybe_appended:
                    raise
        async with self._directory.owner_of(call.partition) as url:
            return await self._reachability.call(url, call)
