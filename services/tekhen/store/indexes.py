"""Indexes over a partition's rows, stored in the same batch as the rows themselves.

Executions that agree in everything a list can filter on form a *group*, and each group is indexed by creation
time. A list merges the groups that match, so its cost does not depend on how many executions are stored.
"""

import hashlib
from collections import Counter
from collections.abc import Generator, Iterator
from functools import lru_cache

from msgspec import Struct, msgpack

from tekhen.formats import ids
from tekhen.formats.catalog import FunctionKind
from tekhen.formats.fold.effects import timer_set_us, timer_us
from tekhen.formats.limiters import GateKind
from tekhen.formats.rows import Delay, Execution
from tekhen.protocol.queries import ListedState
from tekhen.store.buffered import BufferedRocks
from tekhen.store.expiry_indexes import finished_tree_writes
from tekhen.store.figures import Figures

_GROUP_SIZES = b"G"
_BY_GROUP = b"I"
_BY_TREE = b"C"
_BY_ID = b"X"
_ROOTS_BY_END = b"E"
ROOT_END_CHARS = 8
BY_LABEL = b"B"
_OPEN_MEMBERS = b"W"
_QUEUE_LENGTHS = b"K"
TIMERS = b"T"
TIMERS_BY_START = b"S"
_QUEUED_KINDS = ("workflow", "activity", "external")

Write = tuple[bytes, bytes | None]
_Row = Execution | Delay | None


class Group(Struct, frozen=True, array_like=True):
    state: ListedState
    is_child: bool
    kind: FunctionKind
    ffqn: str
    deployment_id: str
    component_digest: str
    is_cancelled: bool
    is_retried: bool
    waits_for: GateKind | None = None


def listed_state(execution: Execution) -> ListedState:
    if execution.phase == "finished":
        if execution.outcome == "ok":
            return "finished_ok"
        return "finished_error" if execution.outcome == "err" else "finished_execution_failure"
    if execution.cancelling:
        return "cancelling"
    if execution.paused:
        return "paused"
    is_ready = execution.due and not execution.awaits_parent
    return "scheduled" if execution.phase == "pending" and not is_ready else execution.phase


def group_of(execution: Execution) -> Group:
    return Group(
        listed_state(execution),
        execution.is_child,
        execution.kind,
        execution.ffqn,
        execution.deployment_id,
        execution.component_digest,
        execution.outcome == "cancelled",
        execution.retried_as is not None,
        place.gate.kind if execution.admission and (place := execution.waits_at) else None,
    )


@lru_cache(maxsize=4096)
def group_prefix(group: Group) -> bytes:
    return _BY_GROUP + hashlib.blake2b(msgpack.encode(group), digest_size=12).digest()


def tree_prefix(any_id: str) -> bytes:
    return _BY_TREE + ids.root_id(any_id).encode()


def _root_end_key(root_id: str) -> bytes:
    return _ROOTS_BY_END + (root_id[-ROOT_END_CHARS:] + root_id).encode()


def timed_key(prefix: bytes, time_us: int, any_id: str) -> bytes:
    return prefix + time_us.to_bytes(8) + any_id.encode()


def moved_in_time(index: bytes, any_id: str, was_us: int | None, is_us: int | None) -> Iterator[Write]:
    if was_us != is_us:
        if was_us is not None:
            yield timed_key(index, was_us, any_id), None
        if is_us is not None:
            yield timed_key(index, is_us, any_id), b""


def _timer_writes(any_id: str, before: _Row, after: _Row) -> Iterator[Write]:
    was_us, is_us = timer_us(before) if before else None, timer_us(after) if after else None
    if was_us is not None or is_us is not None:
        yield from moved_in_time(TIMERS, any_id, was_us, is_us)
        was_set_us, is_set_us = timer_set_us(before) if before else 0, timer_set_us(after) if after else 0
        yield from moved_in_time(TIMERS_BY_START, any_id, was_set_us or None, is_set_us or None)


def _is_open(row: _Row) -> bool:
    if row is None:
        return False
    return row.ended_us is None if isinstance(row, Delay) else row.phase != "finished" or row.awaits_last_run


def _open_member_write(any_id: str, before: _Row, after: _Row) -> Iterator[Write]:
    is_open = _is_open(after)
    if is_open != _is_open(before) and "." in any_id:
        stem, _, number = any_id.rpartition("_")
        yield b"%b%b\0%b" % (_OPEN_MEMBERS, stem.encode(), int(number).to_bytes(8)), b"" if is_open else None


def _listed(row: _Row) -> Execution | None:
    return row if isinstance(row, Execution) and not row.is_deleted else None


def _waits_for_a_turn(execution: Execution) -> bool:
    is_pending = execution.due and execution.kind in _QUEUED_KINDS and listed_state(execution) == "pending"
    return is_pending and execution.waits_at is None


class Indexes:
    """Most rows change several times within milliseconds, so the indexes follow only when they are needed."""

    def __init__(self, rocks: BufferedRocks) -> None:
        self.backlog: Counter[str] = Counter()  # how many wait for a lane or a worker, by function
        self.backlog_size = 0
        self.waiting: Counter[str] = Counter()  # how many wait for a limit instead
        self.waiting_size = 0
        self.figures = Figures(rocks)
        self._rocks = rocks
        self._sizes: Counter[Group] = Counter()
        # Of each changed row: how the indexes have it, and how it is now.
        self._indexed: dict[str, _Row] = {}
        self.changed: dict[str, _Row] = {}
        for key, size in rocks.scan(_GROUP_SIZES):
            group = msgpack.decode(key[1:], type=Group)
            self._sizes[group] = int(size)
            if group.waits_for is not None:
                self._add_to_waiting(group.ffqn, int(size))
            elif group.state == "pending" and group.kind in _QUEUED_KINDS:
                self._add_to_backlog(group.ffqn, int(size))

    @property
    def sizes(self) -> Counter[Group]:
        """Of every group that has members."""
        self.catch_up()
        return self._sizes

    def scan_timed(
        self,
        prefix: bytes,
        from_us: int | None = None,
        *,
        backwards: bool = False,
        below_us: int | None = None,
    ) -> Generator[tuple[int, str], None, None]:
        """The times and ids in one index, from `from_us` on."""
        self.catch_up()
        start = None if from_us is None else prefix + from_us.to_bytes(8) + (b"\xff" if backwards else b"")
        below = None if below_us is None else prefix + below_us.to_bytes(8)
        id_start = len(prefix) + 8
        for key, _ in self._rocks.scan(prefix, start, backwards=backwards, below=below):
            yield int.from_bytes(key[len(prefix) : id_start]), key[id_start:].decode()

    def scan_ids(
        self, id_prefix: str, from_id: str | None = None, *, backwards: bool = False
    ) -> Iterator[tuple[int, str]]:
        """The creation times and ids of the executions whose ids start so, in the order of the ids."""
        self.catch_up()
        prefix = _BY_ID + id_prefix.encode()
        start = None if from_id is None else max(prefix, min(_BY_ID + from_id.encode(), prefix + b"\xff"))
        for key, created in self._rocks.scan(prefix, start, backwards=backwards):
            yield int.from_bytes(created), key[1:].decode()

    def roots_ending_in(self, end: str) -> Iterator[str]:
        """By the last `ROOT_END_CHARS` of `end`."""
        self.catch_up()
        prefix = _ROOTS_BY_END + end[-ROOT_END_CHARS:].encode()
        return (key[len(prefix) :].decode() for key, _ in self._rocks.scan(prefix))

    def open_members(self, owner_id: str, join_set: str) -> Iterator[str]:
        """The ids of a join set's unfinished children, then of its delays, oldest first."""
        self.catch_up()
        for make_id in (ids.child_id, ids.delay_id):
            stem = _OPEN_MEMBERS + make_id(owner_id, join_set, 0).removesuffix("_0").encode()
            for key, _ in self._rocks.scan(stem + b"\0", below=stem + b"\1"):
                yield make_id(owner_id, join_set, int.from_bytes(key[-8:]))

    def note(self, before: Execution | Delay | None, after: Execution | Delay) -> None:
        self._indexed.setdefault(after.id, before)
        self.changed[after.id] = after
        if isinstance(after, Execution):
            if isinstance(before, Execution) and _waits_for_a_turn(before):
                self._add_to_backlog(before.ffqn, -1)
            if _waits_for_a_turn(after):
                self._add_to_backlog(after.ffqn, 1)
            if isinstance(before, Execution) and before.admission and before.waits_at:
                self._add_to_waiting(before.ffqn, -1)
            if after.admission and after.waits_at:
                self._add_to_waiting(after.ffqn, 1)

    def note_removed(self, row: Execution | Delay) -> None:
        self._indexed.setdefault(row.id, row)
        self.changed[row.id] = None
        if isinstance(row, Execution) and _waits_for_a_turn(row):
            self._add_to_backlog(row.ffqn, -1)
        if isinstance(row, Execution) and row.waits_at:
            self._add_to_waiting(row.ffqn, -1)

    def _add_to_backlog(self, ffqn: str, count: int) -> None:
        self.backlog[ffqn] += count
        self.backlog_size += count

    def _add_to_waiting(self, ffqn: str, count: int) -> None:
        self.waiting[ffqn] += count
        self.waiting_size += count

    def queue_length(self, limiter_id: str) -> int:
        """How many of this partition's runs wait at a limiter."""
        self.catch_up()
        return self._stored_length(limiter_id)

    def _stored_length(self, limiter_id: str) -> int:
        return int(self._rocks.get(_QUEUE_LENGTHS + limiter_id.encode()) or 0)

    def _queue_length_writes(self) -> Iterator[Write]:
        growth: Counter[str] = Counter()
        for rows, count in ((self._indexed, -1), (self.changed, 1)):
            for row in rows.values():
                if isinstance(row, Execution) and row.admission and (place := row.waits_at):
                    growth[place.gate.limiter_id] += count
        for limiter_id, count in growth.items():
            if count:
                length = self._stored_length(limiter_id) + count
                yield _QUEUE_LENGTHS + limiter_id.encode(), b"%d" % length if length else None

    def prepare_flush(self) -> None:
        self.catch_up()
        self.figures.write()

    def catch_up(self) -> None:
        """Writes the entries of the rows that have changed."""
        if self.changed:
            self._follow_rows()
        if self.figures.causes.has_changes:
            for execution_id, run, label, count in self.figures.causes.take_changes():
                key = timed_key(BY_LABEL + bytes.fromhex(label), run.created_us, execution_id)
                self._rocks.write([(key, b"" if count > 0 else None)])
                self.figures.note_cause(run, label, count)

    def _follow_rows(self) -> None:
        writes = list(self._queue_length_writes())
        resized: set[Group] = set()
        for any_id, after in self.changed.items():
            before = self._indexed[any_id]
            writes += _timer_writes(any_id, before, after)
            writes += _open_member_write(any_id, before, after)
            was, now = _listed(before), _listed(after)
            self.figures.note(was, now)
            if "." not in any_id:
                writes += finished_tree_writes(was, now)
            if was is not None and (
                now is None or now.created_us != was.created_us
            ):  # or its id is used again
                writes += self._remove(was, resized)
                was = None
            if now is not None:
                writes += self._move(now, group_of(was) if was else None, resized)
        self._indexed, self.changed = {}, {}
        for group in resized:
            size = self._sizes[group]
            if not size:
                del self._sizes[group]
            writes.append((_GROUP_SIZES + msgpack.encode(group), b"%d" % size if size else None))
        self._rocks.write(writes)

    def _remove(self, execution: Execution, resized: set[Group]) -> Iterator[Write]:
        group = group_of(execution)
        self._sizes[group] -= 1
        resized.add(group)
        yield timed_key(group_prefix(group), execution.created_us, execution.id), None
        yield timed_key(tree_prefix(execution.id), execution.created_us, execution.id), None
        yield _BY_ID + execution.id.encode(), None
        if "." not in execution.id:
            yield _root_end_key(execution.id), None

    def _move(self, execution: Execution, left: Group | None, resized: set[Group]) -> Iterator[Write]:
        joined = group_of(execution)
        if left == joined:
            return
        if left is None:
            yield timed_key(tree_prefix(execution.id), execution.created_us, execution.id), b""
            yield _BY_ID + execution.id.encode(), execution.created_us.to_bytes(8)
            if "." not in execution.id:
                yield _root_end_key(execution.id), b""
        else:
            self._sizes[left] -= 1
            resized.add(left)
            yield timed_key(group_prefix(left), execution.created_us, execution.id), None
        self._sizes[joined] += 1
        resized.add(joined)
        yield timed_key(group_prefix(joined), execution.created_us, execution.id), b""
