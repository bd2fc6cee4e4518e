"""Exchanges the printed link's code for the start token."""

import msgspec
from aiohttp import web

from tekhen.gateway.http.context import GATEWAY
from tekhen.gateway.http.replies import JSON, Refused


async def redeem(request: web.Request) -> web.Response:
    ticket = request.app[GATEWAY].ticket
    token = ticket.redeem(request.headers.get("Tekhen-Ticket", "")) if ticket else None
    if token is None:
        raise Refused(403, "This link has been used, or is from an earlier start.")
    return web.Response(
        body=msgspec.json.encode(token), content_type=JSON, headers={"Cache-Control": "no-store"}
    )
