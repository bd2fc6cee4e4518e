"""`follow=true` on an execution's logs, responses and events: a stream of pages, which ends with it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec.structs import replace

from tekhen.api import views
from tekhen.api.times import parse_time_ns
from tekhen.formats.rows import StatusVersion
from tekhen.gateway.http import parameters
from tekhen.gateway.http.context import GATEWAY
from tekhen.gateway.http.replies import Refused, quoted
from tekhen.gateway.rest.following import NextPage, follow_pages
from tekhen.protocol.queries import AwaitChanges, AwaitLogs, Page, ReadExecution, ReadLogs

if TYPE_CHECKING:
    from collections.abc import Callable

    from tekhen.api.shapes import pages
    from tekhen.protocol.queries import ExecutionView

_PAGE_LENGTH = 200
_UNLIMITED = 2**62
_NUMBER = "([0-9]{1,18})"


class _Position:
    """How far a stream has come in one list, and how many items it may still send."""

    def __init__(self, request: web.Request, length_name: str, page: Page, resumed: int | None) -> None:
        if not page.newer:
            raise Refused(400, "`follow=true` goes forwards, so `direction` cannot be `older`")
        length = parameters.number(request, length_name)
        self.left = _UNLIMITED if length is None else length
        self._page = page if resumed is None else Page(resumed)

    @property
    def page(self) -> Page:
        return replace(self._page, length=min(self.left, _PAGE_LENGTH))

    @property
    def next(self) -> int:
        return (self._page.cursor or 0) + (not self._page.including_cursor)

    def advance(self, cursors: list[int], sent: int) -> None:
        self.left -= sent
        if cursors and cursors[-1] >= self.next:
            self._page = Page(cursors[-1])

    def has_more(self, last: int) -> bool:
        return self.left > 0 and max(self.next, 1) <= last


class _Reader:
    """Reads one execution. Once its follower has seen everything, a read first waits for a change."""

    def __init__(self, request: web.Request, execution_id: str) -> None:
        self._gateway = request.app[GATEWAY]
        self._id = execution_id
        self._seen: StatusVersion | None = None

    async def read(self, wait_ms: int, entries: Page | None, responses: Page) -> ExecutionView:
        if self._seen is not None:
            await self._gateway.find(self._id, AwaitChanges({self._id: self._seen}, wait_ms))
        return await self._gateway.read(self._id, ReadExecution(self._id, entries, responses))

    def note(self, view: ExecutionView, *, has_more: bool) -> None:
        self._seen = None if has_more else view.execution.status_version


async def logs(request: web.Request, query: ReadLogs) -> web.StreamResponse:
    gateway, resumed_us = request.app[GATEWAY], None
    if last_id := request.headers.get("Last-Event-ID"):
        if (at_ns := parse_time_ns(last_id)) is None:
            raise _foreign(last_id)
        resumed_us = max(at_ns, 0) // 1000
    position = _Position(request, "length", query.page, resumed_us)

    async def read(wait_ms: int) -> NextPage:
        found = await gateway.read(query.id, AwaitLogs(replace(query, page=position.page), wait_ms))
        position.advance([found.scanned_us], len(found.lines))
        shown = [views.log_view(line) for line in found.lines]
        has_more, is_last = len(shown) == _PAGE_LENGTH, found.is_last or not position.left
        return NextPage(shown or None, shown[-1]["cursor"] if shown else None, has_more, is_last)

    return await follow_pages(request, "logs", read)


async def responses(
    request: web.Request, page: Page, view_of: Callable[[ExecutionView, Page], pages.ResponsePage]
) -> web.StreamResponse:
    reader = _Reader(request, parameters.execution_id(request))
    (resumed,) = _resumed(request, _NUMBER) or (None,)
    position = _Position(request, "length", page, resumed)

    async def read(wait_ms: int) -> NextPage:
        asked = position.page
        view = await reader.read(wait_ms, None, asked)
        reply = view_of(view, asked)
        shown = reply["responses"]
        position.advance([cursor for cursor, _ in view.responses], len(shown))
        has_more = position.has_more(view.execution.responses)
        reader.note(view, has_more=has_more)
        is_last = not position.left or (view.result is not None and not has_more)
        return NextPage(
            reply if shown else None, str(shown[-1]["cursor"]) if shown else None, has_more, is_last
        )

    return await follow_pages(request, "responses", read)


async def events_and_responses(
    request: web.Request, query: ReadExecution, view_of: Callable[[ExecutionView], pages.EventsAndResponses]
) -> web.StreamResponse:
    entry_page, response_page = query.entries or Page(), query.responses or Page()
    if resumed := _resumed(request, f"{_NUMBER}:{_NUMBER}"):
        entry_page, response_page = Page(resumed[0], including_cursor=True), Page(resumed[1])
    entries = _Position(request, "events_length", entry_page, None)
    answers = _Position(request, "responses_length", response_page, None)
    reader, is_first = _Reader(request, query.id), True

    async def read(wait_ms: int) -> NextPage:
        nonlocal is_first
        view = await reader.read(wait_ms, entries.page, answers.page)
        entries.advance([version for version, _ in view.entries], len(view.entries))
        answers.advance([cursor for cursor, _ in view.responses], len(view.responses))
        reply = view_of(view) if is_first or view.entries or view.responses else None
        is_first = False
        has_more = entries.has_more(view.execution.version) or answers.has_more(view.execution.responses)
        reader.note(view, has_more=has_more)
        is_last = not (entries.left or answers.left) or (view.result is not None and not has_more)
        return NextPage(reply, f"{entries.next}:{max(answers.next - 1, 0)}", has_more, is_last)

    return await follow_pages(request, "events_and_responses", read)


def _resumed(request: web.Request, pattern: str) -> list[int]:
    """The numbers in `Last-Event-ID`."""
    if not (last_id := request.headers.get("Last-Event-ID")):
        return []
    if not (found := re.fullmatch(pattern, last_id)):
        raise _foreign(last_id)
    return list(map(int, found.groups()))


def _foreign(last_id: str) -> Refused:
    return Refused(400, f"header `Last-Event-ID` is not the id of an event of this stream: {quoted(last_id)}")
