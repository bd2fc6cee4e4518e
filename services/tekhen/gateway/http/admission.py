"""Bounds the requests in flight, and the memory that their bodies take."""

import asyncio
from dataclasses import dataclass
from typing import Self

from tekhen.gateway.http.replies import Refused

_BUSY = "The server is busy: the limit is {} in flight"


@dataclass
class Room:
    """None is no limit."""

    max_requests: int | None
    max_bytes: int | None = None
    requests: int = 0
    body_bytes: int = 0


class Pass:
    """One request's place in some rooms. It is given back when its `with` block has ended."""

    def __init__(self, *rooms: Room) -> None:
        for room in rooms:
            if room.max_requests is not None and room.requests >= room.max_requests:
                raise Refused(503, _BUSY.format(f"{room.max_requests} requests"))
        self._rooms = rooms
        self._holders = 1
        self._bytes = 0
        for room in rooms:
            room.requests += 1

    def add_bytes(self, size: int) -> None:
        for room in self._rooms:
            # A body that is alone always fits, since it has a limit of its own.
            is_alone = room.body_bytes == self._bytes
            if room.max_bytes is not None and room.body_bytes + size > room.max_bytes and not is_alone:
                raise Refused(503, _BUSY.format(f"{room.max_bytes} bytes of bodies"))
        self._bytes += size
        for room in self._rooms:
            room.body_bytes += size

    def keep_until_done(self, task: asyncio.Task[None]) -> None:
        self._holders += 1
        task.add_done_callback(self.__exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._holders -= 1
        if not self._holders:
            for room in self._rooms:
                room.requests -= 1
                room.body_bytes -= self._bytes
