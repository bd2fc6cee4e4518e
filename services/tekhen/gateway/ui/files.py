"""The UI's page, scripts and style."""

from pathlib import Path

from aiohttp import web

_ASSETS = {path.name: path for path in (Path(__file__).parent / "assets").iterdir()}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


async def index(_request: web.Request) -> web.FileResponse:
    return web.FileResponse(_ASSETS["index.html"], headers=_HEADERS)


async def asset(request: web.Request) -> web.FileResponse:
    if request.match_info["name"] not in _ASSETS:
        raise web.HTTPNotFound
    return web.FileResponse(_ASSETS[request.match_info["name"]], headers=_HEADERS)
