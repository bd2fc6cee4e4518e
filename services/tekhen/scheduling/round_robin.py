"""Queues that take turns, so that a flood in one does not hold up the others."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class RoundRobin(Generic[Item]):
    def __init__(self, most_per_queue: int | None = None) -> None:
        """A queue that is too long drops its oldest item."""
        self._most_per_queue = most_per_queue
        self._queues: dict[str, OrderedDict[str, Item]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put(self, name: str, key: str, item: Item) -> None:
        """An item replaces the one with its key, and keeps that one's place."""
        queue = self._queues.get(name)
        if queue is None:
            queue = self._queues[name] = OrderedDict()
        queue[key] = item
        if self._most_per_queue is not None and len(queue) > self._most_per_queue:
            queue.popitem(last=False)

    def take(self, is_ready: Callable[[str], bool] = lambda _name: True) -> Item | None:
        """The oldest item of the first queue that is ready. That queue then goes last."""
        name = next(filter(is_ready, tuple(self._queues)), None)
        if name is None:
            return None
        queue = self._queues.pop(name)
        _, item = queue.popitem(last=False)
        if queue:
            self._queues[name] = queue
        return item

    def remove_all(self, matches: Callable[[Item], bool]) -> list[Item]:
        removed = []
        for name, queue in list(self._queues.items()):
            removed += [queue.pop(key) for key, item in list(queue.items()) if matches(item)]
            if not queue:
                del self._queues[name]
        return removed
