"""Who owns which partition: of all that the processors say they have folded, the latest epoch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tekhen.cluster.heartbeats import Heartbeats, Status
from tekhen.formats.rows import Ownership
from tekhen.protocol.errors import Moved


class Directory:
    def __init__(self, partitions: int, heartbeats: Heartbeats) -> None:
        self.ownerships: dict[int, Ownership] = {}  # by partition, as are the next two
        self.owners: dict[int, str] = {}  # the URLs of those that may be running
        self.urls: dict[int, str] = {}  # where requests go
        self._partitions = partitions
        self._heartbeats = heartbeats
        self._source: tuple[list[Status], set[str]] = ([], set())
        self._calls: dict[asyncio.Timeout, int] = {}
        heartbeats.listeners.append(self._update)

    @asynccontextmanager
    async def owner_of(self, partition: int) -> AsyncIterator[str]:
        """Gives the owner's URL, and interrupts the block with `Moved` if the partition changes owner."""
        if partition not in self.urls:
            raise Moved(f"partition {partition} has no owner", maybe_appended=False)
        interruption = asyncio.timeout(None)
        try:
            async with interruption:
                self._calls[interruption] = partition
                yield self.urls[partition]
        except TimeoutError:
            if not interruption.expired():
                raise
            raise Moved(f"partition {partition} changed hands", maybe_appended=True) from None
        finally:
            self._calls.pop(interruption, None)

    def processors(self) -> list[str]:
        """The URLs of the others that may be running."""
        heartbeats = self._heartbeats
        return sorted({*heartbeats.group.urls, *heartbeats.processors()} - {heartbeats.own.url})

    def standbys(self, partition: int) -> dict[str, bool]:
        """Whether each has caught up, by URL."""
        return {
            status.url: status.replicas[partition] is not None
            for status in self._heartbeats.heard_statuses()
            if status.takes_partitions
            and partition in status.replicas
            and status.url != self.owners.get(partition)
        }

    def _update(self) -> None:
        heartbeats = self._heartbeats
        statuses = [heartbeats.own, *(peer.status for peer in heartbeats.processors().values())]
        known = {status.url: status.node for status in statuses if status.is_processor}
        strangers = {*heartbeats.group.urls} - known.keys()
        if (statuses, strangers) == self._source:
            return
        self._source = statuses, strangers
        latest: dict[int, Ownership] = {}
        for status in statuses:
            for number, each in status.replicas.items():
                if each is not None and (number not in latest or each.epoch > latest[number].epoch):
                    latest[number] = each
        self.ownerships = latest
        self.owners = {
            number: each.url
            for number, each in latest.items()
            if known.get(each.url) == each.node or each.url in strangers
        }
        # A partition that nobody speaks of can only be with a processor that has never been heard.
        unknown = set(range(self._partitions)) - latest.keys()
        urls = self.owners | (dict.fromkeys(unknown, min(strangers)) if strangers else {})
        for call, partition in self._calls.items():
            if urls.get(partition) != self.urls.get(partition) and not call.expired():
                call.reschedule(0)
        self.urls = urls
