"""What a node's metrics are read from. The services keep plain counts."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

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

    async def inbox_ends(self) -> dict[int, int]:
        """Of the partitions on this node. Empty while the log does not answer."""
        numbers = list(self.processor.replicas) if self.processor else []
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_ENDS_WITHIN_S):
                ends = await asyncio.gather(*(self.log.inbox(number).end() for number in numbers))
                return dict(zip(numbers, ends, strict=True))
        return {}
