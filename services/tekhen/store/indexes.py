"""Indexes over a partition's rows, kept in the same batch as the rows themselves.

Executions that agree in everything a list can filter on form a *group*, and each group is indexed by creation
time. A list merges the groups that match, so its cost does not depend on how many executions are stored.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import msgpack

from tekhen.core import ids
from tekhen.core.catalog import FunctionKind
from tekhen.core.effects import timer_us
from tekhen.core.queries import ListedState
from tekhen.core.rows import Delay, Execution
from tekhen.log.rocks import Rocks

_GROUP_SIZES = b"G"
_BY_GROUP = b"I"
_BY_TREE = b"C"
_OPEN_MEMBERS = b"W"
TIMERS = b"T"

Write = tuple[bytes, bytes | None]


class Group(NamedTuple):
    state: ListedState
    is_child: bool
    kind: FunctionKind
    ffqn: str
    deployment_id: str
    component_digest: str


def listed_state(execution: Execution) -> ListedState:
    if execution.phase == "finished":
        if execution.outcome == "ok":
            return "finished_ok"
        return "finished_error" if execution.outcome == "err" else "finished_execution_failure"
    if execution.cancelling:
        return "cancelling"
    if execution.paused:
        return "paused"
    return "scheduled" if execution.phase == "pending" and not execution.due else execution.phase


def group_of(execution: Execution) -> Group:
    return Group(
        listed_state(execution),
        "." in execution.id,
        execution.kind,
        execution.ffqn,
        execution.deployment_id,
        execution.component_digest,
    )


@lru_cache(maxsize=4096)
def group_prefix(group: Group) -> bytes:
    return _BY_GROUP + hashlib.blake2b(msgpack.encode(group), digest_size=12).digest()


def tree_prefix(any_id: str) -> bytes:
    return _BY_TREE + ids.root_id(any_id).encode()


def timed_key(prefix: bytes, time_us: int, any_id: str) -> bytes:
    return prefix + time_us.to_bytes(8) + any_id.encode()


def scan_timed(
    rocks: Rocks,
    prefix: bytes,
    from_us: int | None = None,
    *,
    backwards: bool = False,
    below_us: int | None = None,
) -> Iterator[tuple[int, str]]:
    """The times and ids in one index, from `from_us` on."""
    start = None if from_us is None else prefix + from_us.to_bytes(8) + (b"\xff" if backwards else b"")
    below = None if below_us is None else prefix + below_us.to_bytes(8)
    id_start = len(prefix) + 8
    for key, _ in rocks.scan(prefix, start, backwards=backwards, below=below):
        yield int.from_bytes(key[len(prefix) : id_start]), key[id_start:].decode()


def timer_writes(before: Execution | Delay | None, after: Execution | Delay) -> Iterator[Write]:
    was_us, is_us = None if before is None else timer_us(before), timer_us(after)
    if was_us != is_us:
        if was_us is not None:
            yield timed_key(TIMERS, was_us, after.id), None
        if is_us is not None:
            yield timed_key(TIMERS, is_us, after.id), b""


def _is_open(row: Execution | Delay) -> bool:
    return row.ended_us is None if isinstance(row, Delay) else row.phase != "finished"


def open_member_write(before: Execution | Delay | None, after: Execution | Delay) -> Iterator[Write]:
    is_open = _is_open(after)
    if is_open != (before is not None and _is_open(before)) and "." in after.id:
        stem, _, number = after.id.rpartition("_")
        yield b"%b%b\0%b" % (_OPEN_MEMBERS, stem.encode(), int(number).to_bytes(8)), b"" if is_open else None


def open_members(rocks: Rocks, owner_id: str, join_set: str) -> Iterator[str]:
    """The ids of a join set's unfinished children, then of its delays, oldest first."""
    for make_id in (ids.child_id, ids.delay_id):
        stem = _OPEN_MEMBERS + make_id(owner_id, join_set, 0).removesuffix("_0").encode()
        for key, _ in rocks.scan(stem + b"\0", below=stem + b"\1"):
            yield make_id(owner_id, join_set, int.from_bytes(key[-8:]))


class Groups:
    """The size of every group that has members, and how many executions wait for a lane or a worker."""

    def __init__(self, rocks: Rocks) -> None:
        self.sizes: Counter[Group] = Counter()
        self.backlog: Counter[str] = Counter()  # by function
        self.backlog_size = 0
        self._resized: set[Group] = set()
        for key, size in rocks.scan(_GROUP_SIZES):
            self._add(msgpack.decode(key[1:], type=Group), int(size))

    def _add(self, group: Group, count: int) -> None:
        self.sizes[group] += count
        if group.state == "pending" and group.kind in ("workflow", "activity"):
            self.backlog[group.ffqn] += count
            self.backlog_size += count

    def move(self, before: Execution | None, after: Execution) -> Iterator[Write]:
        left, joined = None if before is None else group_of(before), group_of(after)
        if left == joined:
            return
        if left is None:
            yield timed_key(tree_prefix(after.id), after.created_us, after.id), b""
        else:
            self._add(left, -1)
            self._resized.add(left)
            yield timed_key(group_prefix(left), after.created_us, after.id), None
        self._add(joined, 1)
        self._resized.add(joined)
        yield timed_key(group_prefix(joined), after.created_us, after.id), b""

    def size_writes(self) -> Iterator[Write]:
        while self._resized:
            group = self._resized.pop()
            size = self.sizes[group]
            if not size:
                del self.sizes[group]
            yield _GROUP_SIZES + msgpack.encode(group), b"%d" % size if size else None
