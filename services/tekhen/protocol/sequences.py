"""Sequences that are read as they are used, for histories that are too long to hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar, overload

Item = TypeVar("Item")
Source = TypeVar("Source")


class Lazy(Sequence[Item]):
    """`read(start, stop)` gives the items at those indexes, one by one. Taking a slice reads nothing."""

    def __init__(self, read: Callable[[int, int], Iterable[Item]], indexes: range) -> None:
        self._read = read
        self._indexes = indexes

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._read(self._indexes.start, self._indexes.stop) if self._indexes else ())

    @overload
    def __getitem__(self, place: int) -> Item: ...

    @overload
    def __getitem__(self, place: slice) -> Sequence[Item]: ...

    def __getitem__(self, place: int | slice) -> Item | Sequence[Item]:
        if isinstance(place, int):
            index = self._indexes[place]
            return next(iter(self._read(index, index + 1)))
        if place.step not in (None, 1):
            raise ValueError("a lazy sequence is read forwards, without gaps")
        return Lazy(self._read, self._indexes[place])


def mapped(function: Callable[[Source], Item], items: Sequence[Source]) -> Sequence[Item]:
    return Lazy(lambda start, stop: map(function, items[start:stop]), range(len(items)))


def selected(items: Sequence[Item], indexes: Sequence[int]) -> Sequence[Item]:
    return mapped(items.__getitem__, indexes)


def appended(items: Sequence[Item], last: Item) -> Sequence[Item]:
    def read(start: int, stop: int) -> Iterator[Item]:
        yield from items[start:stop]
        if stop > len(items):
            yield last

    return Lazy(read, range(len(items) + 1))
