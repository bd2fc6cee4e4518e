"""Loopback TCP links that can be cut as a network is: nothing is refused, and nothing arrives."""

import asyncio
import threading
from contextlib import suppress

from tests.harness.ports import free_port

_CHUNK_BYTES = 1 << 16


class Link:
    """Leads from `address` to `target`. What is sent while it is cut arrives once it is restored."""

    def __init__(self, target):
        self.address = f"127.0.0.1:{free_port()}"
        self.target = target
        self._loop = asyncio.new_event_loop()
        self._is_whole, self._is_closed = asyncio.Event(), asyncio.Event()
        self._is_whole.set()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def cut(self):
        self._loop.call_soon_threadsafe(self._is_whole.clear)

    def restore(self):
        self._loop.call_soon_threadsafe(self._is_whole.set)

    def __enter__(self):
        listening = asyncio.start_server(self._connect, *self.address.split(":"))
        self._server = self._loop.run_until_complete(listening)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._is_closed.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._is_closed.wait())
            self._server.close()

    async def _connect(self, near_reader, near_writer):
        writers = [near_writer]
        try:
            with suppress(OSError, asyncio.CancelledError):
                await self._is_whole.wait()
                far_reader, far_writer = await asyncio.open_connection(*self.target.split(":"))
                writers.append(far_writer)
                await asyncio.gather(self._copy(near_reader, far_writer), self._copy(far_reader, near_writer))
        finally:
            for writer in writers:
                writer.close()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(_CHUNK_BYTES):
                await self._is_whole.wait()
                writer.write(chunk)
                await writer.drain()
        await self._is_whole.wait()
        writer.close()


def put_link_before(node):
    """Other nodes will call it through the link. Clients still reach it directly."""
    link = Link(node.env["OBELISK__API__LISTENING_ADDR"])
    node.arguments += ("--advertise", f"http://{link.address}")
    return link
