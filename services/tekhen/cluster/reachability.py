"""Notices an owner that Kafka counts as alive, but that this node cannot reach.

Such an owner keeps its partitions, so nothing is gained by waiting for it, and an operator has to be told.
"""

import asyncio
import logging
import math
from typing import Any

from tekhen.cluster.directory import Directory
from tekhen.cluster.members import Members
from tekhen.cluster.peers import Call, Peers, out_of_reach
from tekhen.protocol.errors import Unavailable

log = logging.getLogger(__name__)

# Silence is counted in rounds rather than by the clock: a node that was frozen has not been listening.
_ROUND_S = 2.0
# Beyond the session timeout, by which an owner that has died has left the group.
_SPARE_ROUNDS = 2


class Reachability:
    def __init__(
        self, directory: Directory, members: Members, peers: Peers, own_url: str, session_timeout_ms: int
    ) -> None:
        self._members = members
        self._directory = directory
        self._peers = peers
        self._own_url = own_url
        self._max_silent_rounds = math.ceil(session_timeout_ms / 1000 / _ROUND_S) + _SPARE_ROUNDS
        self._silent_rounds: dict[str, int] = {}  # by URL
        self._unreachable: set[str] = set()

    def unreachable_partitions(self) -> list[int]:
        return sorted(number for number, url in self._directory.urls.items() if url in self._unreachable)

    async def call(self, url: str, call: Call) -> Any:
        """Fails at once for such an owner, so that its requests do not use up the limit on requests."""
        if url in self._unreachable:
            raise Unavailable(out_of_reach(url, call.partition))
        answer = await self._peers.call(url, call)
        self._silent_rounds.pop(url, None)
        return answer

    async def serve(self) -> None:
        while True:
            urls = {*self._directory.urls.values()} - {self._own_url}
            for url in self._unreachable - urls:
                log.info("The node at %s, which could not be reached, owns no partition any more", url)
            self._unreachable &= urls
            self._silent_rounds = {url: count for url, count in self._silent_rounds.items() if url in urls}
            await asyncio.gather(asyncio.sleep(_ROUND_S), *map(self._probe, urls))

    async def _probe(self, url: str) -> None:
        if await self._peers.accepts(url):
            self._silent_rounds.pop(url, None)
            if url in self._unreachable:
                self._unreachable.remove(url)
                log.info("The node at %s can be reached again", url)
        elif self._members.is_current and url not in self._unreachable:
            self._silent_rounds[url] = self._silent_rounds.get(url, 0) + 1
            if self._silent_rounds[url] >= self._max_silent_rounds:
                self._unreachable.add(url)
                owned = sorted(number for number, owner in self._directory.urls.items() if owner == url)
                log.error(
                    "The node at %s cannot be reached, but Kafka hears from it, so it keeps partitions %s. "
                    "Requests for those get 503 here. Check the network and its --advertise, or stop it",
                    url,
                    ", ".join(map(str, owned)),
                )
