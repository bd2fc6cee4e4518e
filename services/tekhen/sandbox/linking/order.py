"""The order in which modules run, which the graph's shape decides before any of them runs."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    waits_for: dict[str, list[str]]  # in running order: the asynchronous modules that must end first
    cycle_roots: dict[str, str]  # the last module to run in each module's cycle, or the module itself
    in_cycle: set[str]


def schedule(entry: str, dependencies: dict[str, list[str]], awaiting: set[str]) -> Schedule:
    """ECMAScript's InnerModuleEvaluation, a depth-first search for cycles, without the running."""
    waits_for: dict[str, list[str]] = {}
    roots: dict[str, str] = {}
    index: dict[str, int] = {}
    lowest: dict[str, int] = {}
    unrooted: list[str] = []
    visiting: list[tuple[str, Iterator[str]]] = []
    in_cycle: set[str] = set()

    def enter(path: str) -> None:
        index[path] = lowest[path] = len(index)
        unrooted.append(path)
        visiting.append((path, iter(dependencies[path])))

    enter(entry)
    while visiting:
        path, remaining = visiting[-1]
        if (unseen := next((other for other in remaining if other not in index), None)) is not None:
            enter(unseen)
            continue
        visiting.pop()
        waits = []
        for other in dependencies[path]:
            if other not in roots:
                in_cycle.update((path, other))
                lowest[path] = min(lowest[path], lowest[other])
            other = roots.get(other, other)
            if other in waits_for and (other in awaiting or waits_for[other]):
                waits.append(other)
        waits_for[path] = waits
        while lowest[path] == index[path] and path not in roots:
            roots[unrooted.pop()] = path
    return Schedule(waits_for, roots, in_cycle)
