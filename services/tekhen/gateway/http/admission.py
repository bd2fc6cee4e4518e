"""Bounds the requests in flight, and the memory that their bodies take."""

import asyncio
from dataclasses import dataclass
from typing import Self

from tekhen.gateway.http.replies import Refused

_BUSY = "The server is busy: the limit is {} in flight"


@dataclass
class Capacity:
    """None is no limit."""

    max_requests: int | None
    max_bytes: int | None = None
    requests: int = 0
    body_bytes: int = 0


class Reservation:
    """One request's share of some capacities. It is released when its `with` block ends."""

    def __init__(self, *capacities: Capacity) -> None:
        for capacity in capacities:
            if capacity.max_requests is not None and capacity.requests >= capacity.max_requests:
                raise Refused(503, _BUSY.format(f"{capacity.max_requests} requests"))
        self._capacities = capacities
        self._holders = 1
        self._bytes = 0
        for capacity in capacities:
            capacity.requests += 1

    def add_bytes(self, size: int) -> None:
        for capacity in self._capacities:
            # A body that is alone always fits, since it has a limit of its own.
            is_alone = capacity.body_bytes == self._bytes
            if (
                capacity.max_bytes is not None
                and capacity.body_bytes + size > capacity.max_bytes
                and not is_alone
            ):
                raise Refused(503, _BUSY.format(f"{capacity.max_bytes} bytes of bodies"))
        self._bytes += size
        for capacity in self._capacities:
            capacity.body_bytes += size

    def keep_until_done(self, task: asyncio.Task[None]) -> None:
        self._holders += 1
        task.add_done_callback(self.__exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._holders -= 1
        if not self._holders:
            for capacity in self._capacities:
                capacity.requests -= 1
                capacity.body_bytes -= self._bytes
