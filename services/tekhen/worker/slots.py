"""Which offers a worker has room for. JavaScript and exec activities each have slots of their own.

A start takes a round trip to the log, which is longer than many activities run. So for a function whose
attempts are brief, more starts are asked for than there are slots, and the attempts then wait their turn.
"""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from tekhen.deployment.model import Component
from tekhen.formats.events import Ending, Interrupted
from tekhen.protocol.offers import Offer

Pool = Literal["v8", "process"]

# Other workers take repeats of what is held here, so in a cluster it could pile up without end.
_HELD_PER_FUNCTION = 10_000
_BRIEF_S = 0.05
_BRIEF_SHARE = 0.25
# An attempt that has waited this long for its turn is handed back, since another worker may have room.
_LONGEST_TURN_WAIT_S = 1.0
NO_ROOM = Interrupted("its worker had no room for it")


@dataclass(eq=False, slots=True)
class Slot:
    offer: Offer
    pool: Pool
    share: float  # of one slot


class Slots:
    def __init__(self, *, v8: int | None, process: int | None) -> None:
        self._sizes: dict[Pool, int | None] = {"v8": v8, "process": process}
        self._taken: dict[Pool, float] = {"v8": 0, "process": 0}
        self._running: Counter[str] = Counter()  # by function
        self._turns = None if v8 is None else asyncio.Semaphore(v8)
        self._brief: set[str] = set()  # functions
        self._began_s: dict[Slot, float] = {}  # of those that run and may yet be brief, the oldest first
        self._components: dict[str, Component] = {}
        self._pools: set[Pool] = {"v8"}  # those that the active deployment has use for
        # Offers whose pool is full, or whose function is at its instance limit. They hold no slot.
        self._held_back: dict[str, OrderedDict[str, Offer]] = {}

    def follow(self, components: dict[str, Component]) -> None:
        """Takes those of the active deployment."""
        if components is not self._components:
            self._components = components
            self._brief.clear()
            self._pools = {"v8", *map(self._pool_of, components)}

    @property
    def has_room(self) -> bool:
        return any(map(self._is_free, self._pools))

    def add(self, offer: Offer) -> None:
        offers = self._held_back.setdefault(offer.ffqn, OrderedDict())
        offers[offer.id] = offer
        if len(offers) > _HELD_PER_FUNCTION:
            offers.popitem(last=False)

    def fill(self) -> Iterator[Slot]:
        """Gives out every slot that an offer can have. Functions take turns."""
        while ffqn := next(filter(self._may_start, self._held_back), None):
            offers = self._held_back.pop(ffqn)
            slot = self._take(offers.popitem(last=False)[1])
            if offers:
                self._held_back[ffqn] = offers
            yield slot

    def take_now(self, offer: Offer) -> Slot | None:
        return self._take(offer) if self._may_start(offer.ffqn) else None

    def _take(self, offer: Offer) -> Slot:
        slot = Slot(offer, self._pool_of(offer.ffqn), _BRIEF_SHARE if offer.ffqn in self._brief else 1)
        self._taken[slot.pool] += slot.share
        self._running[offer.ffqn] += 1
        return slot

    def must_wait(self, slot: Slot) -> bool:
        """Whether `in_turn` would."""
        return slot.pool == "v8" and self._turns is not None and self._turns.locked()

    async def in_turn(self, slot: Slot, code: Callable[[], Awaitable[Ending]]) -> Ending:
        """Runs the code once fewer attempts are running than there are slots."""
        if slot.pool != "v8" or self._turns is None:
            return await code()
        if not await self._take_turn(self._turns):
            return NO_ROOM
        self._began_s[slot] = time.monotonic()
        ending = None
        try:
            ending = await code()
            return ending
        finally:
            self._turns.release()
            self._charge_for_long_attempts()
            has_run_to_its_end = ending is not None and not isinstance(ending, Interrupted)
            if self._began_s.pop(slot, None) is not None and has_run_to_its_end:
                self._brief.add(slot.offer.ffqn)

    def _charge_for_long_attempts(self) -> None:
        while self._began_s:
            oldest = next(iter(self._began_s))
            if time.monotonic() - self._began_s[oldest] < _BRIEF_S:
                return
            del self._began_s[oldest]
            self._brief.discard(oldest.offer.ffqn)
            self._taken[oldest.pool] += 1 - oldest.share
            oldest.share = 1

    async def _take_turn(self, turns: asyncio.Semaphore) -> bool:
        if not turns.locked():
            return await turns.acquire()
        try:
            async with asyncio.timeout(_LONGEST_TURN_WAIT_S):
                return await turns.acquire()
        except TimeoutError:
            return False

    def free(self, slot: Slot) -> None:
        self._taken[slot.pool] -= slot.share
        self._running[slot.offer.ffqn] -= 1

    def _may_start(self, ffqn: str) -> bool:
        limit = self._components[ffqn].instance_limit if ffqn in self._components else None
        return self._is_free(self._pool_of(ffqn)) and (limit is None or self._running[ffqn] < limit)

    def _is_free(self, pool: Pool) -> bool:
        self._charge_for_long_attempts()
        size = self._sizes[pool]
        return size is None or self._taken[pool] < size

    def _pool_of(self, ffqn: str) -> Pool:
        return "process" if ffqn in self._components and self._components[ffqn].script else "v8"
