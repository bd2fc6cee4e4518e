"""The statuses of several executions in one request, now or as they change."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from tekhen.api import text_forms, views
from tekhen.formats import ids
from tekhen.gateway.http import bodies, parameters, rights
from tekhen.gateway.http.context import GATEWAY
from tekhen.gateway.http.replies import Refused, lines_reply
from tekhen.gateway.rest import following
from tekhen.gateway.rest.reads import BatchBody
from tekhen.protocol.queries import AwaitChanges

if TYPE_CHECKING:
    from collections.abc import Iterable

    from aiohttp import web

    from tekhen.api.shapes.pages import VersionedStatus
    from tekhen.formats.rows import Execution, StatusVersion
    from tekhen.protocol.owners import Owners

    Changed = dict[str, Execution | None]

MAX_IDS = 200

_BATCH = msgspec.json.Decoder(BatchBody)


class _Batch:
    """Keeps one query waiting at each partition that has executions still to report."""

    def __init__(self, owners: Owners, execution_ids: Iterable[str]) -> None:
        self._owners = owners
        self._order = {id_: number for number, id_ in enumerate(execution_ids)}
        # By partition and id. None while it does not exist.
        self._seen: dict[int, dict[str, StatusVersion | None]] = {}
        self._unfinished: dict[str, VersionedStatus] = {}  # as last shown
        self._waits: dict[int, asyncio.Task[Changed]] = {}
        for id_ in self._order:
            self._seen.setdefault(ids.partition_of(id_, owners.partitions), {})[id_] = None

    async def current(self) -> list[VersionedStatus]:
        answers = await asyncio.gather(*(self._ask(partition, 0) for partition in self._seen))
        return self._news(zip(self._seen, answers, strict=True))

    async def next_page(self, wait_ms: int) -> following.NextPage:
        if not self._unfinished:  # The stream ends with the last of them, so this is its start.
            return following.NextPage(await self.current(), None, False, not self._unfinished)
        for partition, seen in self._seen.items():
            if seen and partition not in self._waits:
                ask = partial(self._ask, partition, following.HEARTBEAT_MS)
                self._waits[partition] = asyncio.create_task(following.through_outages(ask))
        await asyncio.wait(self._waits.values(), timeout=wait_ms / 1000, return_when=asyncio.FIRST_COMPLETED)
        answered = [partition for partition, wait in self._waits.items() if wait.done()]
        if failures := [error for each in answered if (error := self._waits[each].exception())]:
            raise failures[0]
        news = self._news([(partition, self._waits.pop(partition).result()) for partition in answered])
        return following.NextPage(news or None, None, False, not self._unfinished)

    def close(self) -> None:
        for wait in self._waits.values():
            wait.cancel()

    async def _ask(self, partition: int, wait_ms: int) -> Changed:
        return await self._owners.ask(partition, AwaitChanges(dict(self._seen[partition]), wait_ms))

    def _news(self, answers: Iterable[tuple[int, Changed]]) -> list[VersionedStatus]:
        news = []
        for partition, changed in answers:
            for id_, row in changed.items():
                shown = self._unfinished.pop(id_, None)
                del self._seen[partition][id_]
                if row is None:  # It has been deleted.
                    continue
                status: VersionedStatus = {**views.followed_view(id_, row), "max_version": row.version}
                if status != shown:
                    news.append(status)
                if row.phase != "finished":
                    self._seen[partition][id_], self._unfinished[id_] = row.status_version, status
        return sorted(news, key=lambda status: self._order[status["execution_id"]])


async def batch(request: web.Request) -> web.StreamResponse:
    follow = parameters.flag(request, "follow")
    execution_ids = dict.fromkeys((await bodies.read_body(request, _BATCH)).execution_ids)
    if not 0 < len(execution_ids) <= MAX_IDS:
        raise Refused(400, f"`execution_ids` must hold 1 to {MAX_IDS} ids, not {len(execution_ids)}")
    checked = map(parameters.checked_execution_id, execution_ids)
    executions = _Batch(
        request.app[GATEWAY].owners, [each for each in checked if await rights.is_there(request, each)]
    )
    if not follow:
        shown = await executions.current()
        return lines_reply(request, shown, map(text_forms.execution_line, shown))
    try:
        return await following.follow_pages(request, "statuses", executions.next_page)
    finally:
        executions.close()
