"""Which offers a worker has room for. JavaScript and exec activities each have slots of their own."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tekhen.deployment.model import Component
from tekhen.log.protocol import Offer

Pool = Literal["v8", "process"]

# Other workers take repeats of what is held here, so in a cluster it could pile up without end.
_HELD_PER_FUNCTION = 10_000


class Slot(NamedTuple):
    offer: Offer
    pool: Pool


class Slots:
    def __init__(self, *, v8: int | None, process: int | None) -> None:
        self._sizes: dict[Pool, int | None] = {"v8": v8, "process": process}
        self._taken: Counter[Pool] = Counter()
        self._running: Counter[str] = Counter()  # by function
        self._components: dict[str, Component] = {}
        self._pools: set[Pool] = {"v8"}  # those that the active deployment has use for
        # Offers whose pool is full, or whose function is at its instance limit. They hold no slot.
        self._held_back: dict[str, OrderedDict[str, Offer]] = {}

    def follow(self, components: dict[str, Component]) -> None:
        """Takes those of the active deployment."""
        if components is not self._components:
            self._components = components
            self._pools = {"v8", *map(self._pool_of, components)}

    @property
    def has_room(self) -> bool:
        return any(map(self._is_free, self._pools))

    def add(self, offer: Offer) -> None:
        """A script that this node may not run is left to the others: its owner will offer it again."""
        if self._is_allowed(offer.ffqn):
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
        return self._take(offer) if self._may_start(offer.ffqn) and self._is_allowed(offer.ffqn) else None

    def _take(self, offer: Offer) -> Slot:
        slot = Slot(offer, self._pool_of(offer.ffqn))
        self._taken[slot.pool] += 1
        self._running[offer.ffqn] += 1
        return slot

    def _is_allowed(self, ffqn: str) -> bool:
        component = self._components.get(ffqn)
        return component is None or component.script is None or component.script.is_allowed

    def free(self, slot: Slot) -> None:
        self._taken[slot.pool] -= 1
        self._running[slot.offer.ffqn] -= 1

    def _may_start(self, ffqn: str) -> bool:
        limit = self._components[ffqn].instance_limit if ffqn in self._components else None
        return self._is_free(self._pool_of(ffqn)) and (limit is None or self._running[ffqn] < limit)

    def _is_free(self, pool: Pool) -> bool:
        size = self._sizes[pool]
        return size is None or self._taken[pool] < size

    def _pool_of(self, ffqn: str) -> Pool:
        return "process" if ffqn in self._components and self._components[ffqn].script else "v8"
