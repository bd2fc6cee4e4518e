"""The starts that a worker has asked for, so that an owner which does not answer holds up no other.

A start that is overdue gives up its slot. While a partition has one, its further offers are set aside.
"""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable

from tekhen.formats import ids
from tekhen.protocol.offers import Offer
from tekhen.scheduling.scheduler import Scheduler
from tekhen.worker.slots import Slot

OVERDUE_S = 1.0
# Their owner repeats those that are dropped.
_SET_ASIDE_PER_PARTITION = 1024


class Starts:
    def __init__(self, partitions: int, scheduler: Scheduler, on_overdue: Callable[[Slot], None]) -> None:
        self._scheduler = scheduler
        self._partitions = partitions
        self._on_overdue = on_overdue
        self._due_s: dict[Slot, float] = {}  # of those that hold their slot, the oldest first
        self._overdue: Counter[int] = Counter()  # by partition
        self._set_aside: dict[int, OrderedDict[str, Offer]] = {}  # by partition

    @property
    def overdue(self) -> int:
        return self._overdue.total()

    def sets_aside(self, offer: Offer) -> bool:
        """Keeps the offer if its partition has an overdue start."""
        if not self._set_aside or (offers := self._set_aside.get(self._partition_of(offer))) is None:
            return False
        offers[offer.id] = offer
        if len(offers) > _SET_ASIDE_PER_PARTITION:
            offers.popitem(last=False)
        return True

    def add(self, slot: Slot) -> None:
        self._due_s[slot] = time.monotonic() + OVERDUE_S
        self._scheduler.call_within(OVERDUE_S, self._find_overdue)

    def end_in_time(self, slot: Slot) -> bool:
        """False if the start is overdue, and so has no slot. Call `end_overdue` then."""
        if self._due_s.get(slot, 0) <= time.monotonic():  # A process that was frozen gets here first.
            if slot in self._due_s:
                self._give_up_slots([slot])
            return False
        del self._due_s[slot]
        return True

    def end_overdue(self, offer: Offer) -> list[Offer]:
        """Returns the offers that need be set aside no longer."""
        partition = self._partition_of(offer)
        self._overdue[partition] -= 1
        return [] if self._overdue[partition] else list(self._set_aside.pop(partition).values())

    def _find_overdue(self) -> None:
        now = time.monotonic()
        self._give_up_slots([slot for slot, due_s in self._due_s.items() if due_s <= now])
        if self._due_s:
            self._scheduler.call_within(next(iter(self._due_s.values())) - now, self._find_overdue)

    def _give_up_slots(self, slots: list[Slot]) -> None:
        for slot in slots:
            del self._due_s[slot]
            partition = self._partition_of(slot.offer)
            self._overdue[partition] += 1
            self._set_aside.setdefault(partition, OrderedDict())
        for slot in slots:
            self._on_overdue(slot)

    def _partition_of(self, offer: Offer) -> int:
        return ids.partition_of(offer.id, self._partitions)
