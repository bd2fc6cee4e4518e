"""`GET /metrics`, and the timing of requests. Prometheus's library is first loaded by a scrape."""

import asyncio
import importlib
from time import perf_counter

from aiohttp import web
from aiohttp.typedefs import Handler

from tekhen.node.metrics import Metrics


def add_metrics(app: web.Application, metrics: Metrics) -> None:
    @web.middleware
    async def time_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        began = perf_counter()
        response = await handler(request)
        match = request.match_info
        route = match.route if match.http_exception is None else None
        metrics.requests[route, response.status].add(perf_counter() - began)
        return response

    async def scrape(_request: web.Request) -> web.Response:
        await asyncio.to_thread(importlib.import_module, "prometheus_client")
        from tekhen.node import exposition

        body = exposition.render(metrics, await metrics.inbox_ends())
        return web.Response(body=body, headers={"Content-Type": exposition.TYPE})

    app.middlewares.insert(0, time_request)
    app.router.add_route("GET", "/metrics", scrape)
