"""Answers that stay open until an execution finishes: the long poll and the event streams."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import orjson
from aiohttp import web

from tekhen.api import views
from tekhen.gateway.http import bearer, hidden_callbacks
from tekhen.gateway.http.context import GATEWAY, Gateway
from tekhen.gateway.http.replies import EVENT_STREAM, JSON, Refused, accepted_types
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.queries import AwaitExecution, ExecutionView

T = TypeVar("T")

HEARTBEAT_MS = 15_000
_GATHER_S = 0.025  # between pages, so that a busy execution does not cost a read for each step
_HOLD_STATUS_S = 0.25
_OUTAGE_TIMEOUT_S = 120
_RETRY_S = 0.5
_HEARTBEAT = b": waiting\n\n"
_RESULT_EVENT_ID = "1"
_ALLOW_EVENTS = frozenset({EVENT_STREAM, JSON, "text/*", "application/*", "*/*", ""})  # "": no header


class NextPage(NamedTuple):
    view: object  # None if there is nothing new
    event_id: str | None
    has_more: bool
    is_last: bool


class Followers:
    """The open answers, so that a shutdown can end them."""

    def __init__(self) -> None:
        self._deadlines: set[asyncio.Timeout] = set()
        self._stopping = False

    async def serve(
        self, request: web.Request, response: web.StreamResponse, write_body: Callable[[], Awaitable[None]]
    ) -> web.StreamResponse:
        await response.prepare(request)
        deadline = asyncio.timeout(0 if self._stopping else None)
        try:
            async with deadline, bearer.while_valid(request):
                self._deadlines.add(deadline)
                await write_body()
        except Refused as refusal:
            if refusal.status == HTTPStatus.GONE and response.content_type == EVENT_STREAM:
                await response.write(_event("deleted", None, orjson.dumps({"err": str(refusal)})))
            raise
        except bearer.Unauthenticated as refusal:
            # A client that has stopped reading must not keep its answer open.
            if response.content_type == EVENT_STREAM:
                with suppress(TimeoutError):
                    async with asyncio.timeout(0):
                        await response.write(
                            _event("unauthorized", None, orjson.dumps({"err": str(refusal)}))
                        )
            raise
        except TimeoutError:
            if not deadline.expired():
                raise
            # Only a broken connection tells a client that an answer is not whole.
            if request.transport is not None:
                request.transport.close()
        finally:
            self._deadlines.discard(deadline)
        return response

    async def end_all(self, _app: web.Application) -> None:
        self._stopping = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)


FOLLOWERS = web.AppKey("followers", Followers)


async def follow_submission(request: web.Request, execution_id: str, status: int) -> web.StreamResponse:
    """A quick result shares one write with the status line, which costs far less than an open answer."""
    if _wants_events(request):
        return await follow_result(request, execution_id, status=status)
    query = AwaitExecution(execution_id, HEARTBEAT_MS)
    first = asyncio.create_task(_await_through_outages(request.app[GATEWAY], query))
    try:
        await asyncio.wait([first], timeout=_HOLD_STATUS_S)
        if not first.done() or first.exception() or (result := first.result().result) is None:
            return await follow_result(request, execution_id, status=status, first=first)
    finally:
        if not first.cancel() and not first.cancelled():
            first.exception()  # Or else asyncio would log it if the client has left.
    body = await _encoded(request, views.result_view(result))
    return web.Response(body=body, status=status, headers=_result_headers(JSON, execution_id, status))


async def follow_result(
    request: web.Request,
    execution_id: str,
    *,
    status: int = 200,
    known: ExecutionView | None = None,
    first: Awaitable[ExecutionView] | None = None,
) -> web.StreamResponse:
    """`first` is a wait for the result that has already begun."""
    gateway, as_events = request.app[GATEWAY], _wants_events(request)
    headers = _result_headers(EVENT_STREAM if as_events else JSON, execution_id, status)
    response = web.StreamResponse(status=status, headers=headers)

    async def write_body() -> None:
        if as_events and request.headers.get("Last-Event-ID") == _RESULT_EVENT_ID:
            return
        query = AwaitExecution(execution_id, HEARTBEAT_MS)
        view = known if known and known.result else await (first or _await_through_outages(gateway, query))
        while view.result is None:
            if as_events:
                await response.write(_HEARTBEAT)
            view = await _await_through_outages(gateway, query)
        data = await _encoded(request, views.result_view(view.result))
        await response.write_eof(_event("result", _RESULT_EVENT_ID, data) if as_events else data)

    return await request.app[FOLLOWERS].serve(request, response, write_body)


def _wants_events(request: web.Request) -> bool:
    return request.app[GATEWAY].sse_by_default or EVENT_STREAM in accepted_types(request)


def _result_headers(content_type: str, execution_id: str, status: int) -> dict[str, str]:
    location = {"Location": f"/v1/executions/{execution_id}"} if status == HTTPStatus.CREATED else {}
    return _headers(content_type) | location


async def follow_status(
    request: web.Request, execution_id: str, first: ExecutionView, *, send_finished_status: bool
) -> web.StreamResponse:
    response = web.StreamResponse(headers=_headers(EVENT_STREAM))

    async def write_body() -> None:
        view, last_id = first, request.headers.get("Last-Event-ID")
        heartbeat_due_s = time.monotonic() + HEARTBEAT_MS / 1000
        while True:
            data = await _encoded(request, views.followed_view(execution_id, view.execution))
            event_id = _digest(data)
            if event_id != last_id or time.monotonic() >= heartbeat_due_s:
                await response.write(_HEARTBEAT if event_id == last_id else _event("status", event_id, data))
                last_id, heartbeat_due_s = event_id, time.monotonic() + HEARTBEAT_MS / 1000
            if view.result is not None:
                break
            query = AwaitExecution(execution_id, _ms_until(heartbeat_due_s), view.execution.status_version)
            view = await _await_through_outages(request.app[GATEWAY], query)
        if send_finished_status:
            data = await _encoded(request, views.finished_status_view(view.execution, view.result))
            await response.write(_event("finished_status", None, data))

    return await request.app[FOLLOWERS].serve(request, response, write_body)


async def follow_pages(
    request: web.Request, name: str, read: Callable[[int], Awaitable[NextPage]]
) -> web.StreamResponse:
    """Sends an event for each page, up to the last. `read` is told how many ms it may wait for news."""
    if _ALLOW_EVENTS.isdisjoint(accepted_types(request)):
        raise Refused(
            406, f"`follow=true` answers with `{EVENT_STREAM}`, which header `Accept` does not allow"
        )
    first = await read(0)  # Its faults can still have a status.
    response = web.StreamResponse(headers=_headers(EVENT_STREAM))

    async def write_body() -> None:
        page, heartbeat_due_s = first, time.monotonic() + HEARTBEAT_MS / 1000
        while True:
            if page.view is not None:
                await response.write(_event(name, page.event_id, await _encoded(request, page.view)))
            if page.is_last:
                return
            if time.monotonic() >= heartbeat_due_s:
                await response.write(_HEARTBEAT)
                heartbeat_due_s = time.monotonic() + HEARTBEAT_MS / 1000
            await asyncio.sleep(0 if page.has_more else _GATHER_S)
            page = await through_outages(partial(read, _ms_until(heartbeat_due_s)))

    return await request.app[FOLLOWERS].serve(request, response, write_body)


async def _encoded(request: web.Request, view: object) -> bytes:
    return await through_outages(partial(hidden_callbacks.shown, request, orjson.dumps(view)))


def _ms_until(due_s: float) -> int:
    return max(int((due_s - time.monotonic()) * 1000), 0) + 1


async def _await_through_outages(gateway: Gateway, query: AwaitExecution) -> ExecutionView:
    return await through_outages(lambda: gateway.read(query.id, query))


async def through_outages(read: Callable[[], Awaitable[T]]) -> T:
    """The status line has gone out, so it is too late for a 503."""
    give_up_s = None
    while True:
        try:
            return await read()
        except Unavailable:
            give_up_s = give_up_s or time.monotonic() + _OUTAGE_TIMEOUT_S
            if time.monotonic() >= give_up_s:
                raise
        await asyncio.sleep(_RETRY_S)


def _headers(content_type: str) -> dict[str, str]:
    return {"Content-Type": content_type, "Cache-Control": "no-store"}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _event(name: str, event_id: str | None, data: bytes) -> bytes:
    id_line = "" if event_id is None else f"id: {event_id}\n"
    return f"event: {name}\n{id_line}data: ".encode() + data + b"\n\n"
