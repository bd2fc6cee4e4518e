"""`GET /metrics`. The services keep plain counts, and Prometheus's library is first loaded by a scrape."""

import asyncio
import importlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter

from aiohttp import web
from aiohttp.typedefs import Handler

from tekhen.log.streams import Log
from tekhen.processor.histogram import Histogram
from tekhen.processor.service import Processor
from tekhen.protocol.errors import Unavailable
from tekhen.worker.service import Worker

_ENDS_WITHIN_S = 2.0


@dataclass
class Metrics:
    log: Log
    processor: Processor | None
    worker: Worker | None
    unreachable_partitions: Callable[[], list[int]]
    expired_unread: Mapping[str, int] = field(default_factory=dict)
    # By route and status. A route is a pattern, and an unknown path or method has none.
    requests: defaultdict[tuple[web.AbstractRoute | None, int], Histogram] = field(
        default_factory=lambda: defaultdict(Histogram)
    )

    def attach(self, app: web.Application) -> None:
        @web.middleware
        async def time_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            began = perf_counter()
            response = await handler(request)
            match = request.match_info
            route = match.route if match.http_exception is None else None
            self.requests[route, response.status].add(perf_counter() - began)
            return response

        app.middlewares.insert(0, time_request)
        app.router.add_route("GET", "/metrics", self._scrape)

    async def _scrape(self, _request: web.Request) -> web.Response:
        await asyncio.to_thread(importlib.import_module, "prometheus_client")
        from tekhen.node import exposition

        ends = await self._inbox_ends()
        return web.Response(body=exposition.render(self, ends), headers={"Content-Type": exposition.TYPE})

    async def _inbox_ends(self) -> dict[int, int]:
        """Of the partitions on this node. Empty while the log does not answer."""
        numbers = list(self.processor.owned) if self.processor else []
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_ENDS_WITHIN_S):
                ends = await asyncio.gather(*(self.log.inbox(number).end() for number in numbers))
                return dict(zip(numbers, ends, strict=True))
        return {}
