"""One partition's state in RocksDB."""

from bisect import bisect_left
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from msgspec import Struct

from tekhen.formats import ids
from tekhen.formats.catalog import FunctionKind
from tekhen.formats.events import Request
from tekhen.formats.fold import chains, function_pauses
from tekhen.formats.fold.effects import timer_us
from tekhen.formats.fold.state import Catalog, Change, CorruptState, State
from tekhen.formats.jobs import Job
from tekhen.formats.limiters import Limiter
from tekhen.formats.messages import TIMER_SUFFIX, Mailbox
from tekhen.formats.outputs import DeadLetter, EntryAt, OutputTopic
from tekhen.formats.row_schemas import StoredRow
from tekhen.formats.rows import Delay, Execution, Partition, StoredLine, Tombstone
from tekhen.formats.tables import (
    ACTIVATIONS,
    CHANNELS,
    CLOCKS,
    DELAYS,
    EARLY_ANSWERS,
    ENTRIES,
    EXECUTIONS,
    FUNCTION_PAUSES,
    INHERITANCES,
    JOBS,
    JOIN_SETS,
    LIMITERS,
    LINES,
    MAILBOXES,
    NOTES,
    ORIGINS,
    OUTPUTS,
    OWN_LINES,
    PARTITION,
    REQUESTS,
    RESPONSES,
    TABLES,
    TOMBSTONES,
    VERDICTS,
    Row,
    Table,
    letter_index,
    parse_key,
)
from tekhen.formats.values import Run
from tekhen.log.streams import Record, Stream
from tekhen.protocol.queries import LISTED_STATES, ListedState
from tekhen.protocol.sequences import Lazy
from tekhen.store import causes, expiry_indexes, indexes, label_index
from tekhen.store.cache import FoldCache, Position
from tekhen.store.changes import Changes
from tekhen.store.removals import Removals

_FEW_ROWS = 64

# These rows lie in their trees' key ranges, so an owner that takes over finds them through an index.
_REQUEST_KEYS = b"Q"
_AWAITED_STUBS = b"A"
_INHERITING_IDS = b"H"
# Most rows are of these tables. Apart from first entries and failures, those of a snapshot are stored unread.
_UNINDEXED = {
    ord(table.letter)
    for table in (ENTRIES, RESPONSES, LINES, OWN_LINES, JOIN_SETS, CLOCKS, ORIGINS, PARTITION, OUTPUTS)
}


class Committed(Struct):
    """What a batch changed, as far as the owner has to act on it."""

    executions: list[Execution] = []
    earlier: list[Execution | None] = []  # each of those as it was before
    time_ms: int = 0  # of the last record
    lines: list[StoredLine] = []
    requests: list[Request] = []
    timers_us: list[int] = []
    jobs: list[Job] = []
    note_targets: set[int] = set()
    output_topics: set[OutputTopic] = set()
    removed_unfinished: list[Execution] = []  # as they were before the batch that both ended and removed them
    has_removals: bool = False
    has_activation: bool = False
    has_function_pauses: bool = False
    has_early_answers: bool = False  # from this batch or before


class PartitionStore:
    def __init__(
        self, folder: Path, inbox: Stream, number: int, partitions: int, *, keeps_outputs: bool = False
    ) -> None:
        self.number = number
        self.cache = FoldCache(folder, inbox)
        self.rocks = self.cache.rocks
        self.damaged_snapshots = 0  # how many this node has come across
        self._partitions = partitions
        self.keeps_outputs = keeps_outputs
        self._read_rows_kept_in_memory()

    def _read_rows_kept_in_memory(self) -> None:
        self.indexes = indexes.Indexes(self.rocks)
        self.changes = Changes()
        self.removals = Removals(self.rocks)
        self._functions: Catalog = {}
        self.function_pauses = function_pauses.current(self.state())

    def state(self) -> State:
        """A view for folding or reading. It is out of date once another has been committed."""
        return State(self.rocks.get, self.number, self._partitions, self._functions, self.removals.scan)

    def commit(self, state: State, last: Record) -> Committed:
        committed = Committed(time_ms=last.time_ms, has_early_answers=state.partition.awaited_stubs > 0)
        writes: list[indexes.Write] = []
        if self.keeps_outputs:
            for topic, number, content in state.outputs:
                writes.append((OUTPUTS.numbered(topic, number), OUTPUTS.encode(content)))
                committed.output_topics.add(topic)
        changes = list(state.changes())  # First what can fail.
        writes += [(change[1], change[3]) for change in changes]
        writes += self._index_writes(changes, committed)
        self.cache.commit(writes, last)
        return committed

    def _index_writes(self, changes: Iterable[Change], committed: Committed) -> list[indexes.Write]:
        """The store's own rows that follow from them."""
        writes: list[indexes.Write] = []
        for table, key, stored, encoded, row in changes:
            if table is ENTRIES:
                if label_index.is_creation(key):
                    writes += label_index.writes(key, stored, encoded)
                if causes.may_be_failure(encoded or stored):
                    self.indexes.figures.causes.note_entry(key, encoded)
            elif encoded is None and (table is EXECUTIONS or table is DELAYS):
                self._note_removed(table.decode(stored or b""), committed)
            elif table is EXECUTIONS or table is DELAYS:
                before = None if stored is None else self.indexes.changed.get(row.id) or table.decode(stored)
                self.indexes.note(before, row)
                self.changes.note(row.id)
                if (due_us := timer_us(row)) is not None:
                    committed.timers_us.append(due_us)
                if table is EXECUTIONS:
                    committed.executions.append(row)
                    committed.earlier.append(cast("Execution | None", before))
            elif table is LINES and row is not None:
                committed.lines.append(row)
            elif table is REQUESTS:
                writes.append((_REQUEST_KEYS + key, None if row is None else b""))
                committed.requests += [] if row is None else [row]
            elif table is INHERITANCES and (parsed := parse_key(key)):
                writes.append((_INHERITING_IDS + parsed.name.encode(), None if row is None else b""))
            elif table is EARLY_ANSWERS:
                earlier: Any = None if stored is None else table.decode(stored)
                stub_id = (row or earlier).id
                writes.append((_AWAITED_STUBS + stub_id.encode(), None if row is None else b""))
                was_us = None if earlier is None else timer_us(earlier)
                due_us = None if row is None else timer_us(row)
                writes.extend(indexes.moved_in_time(indexes.TIMERS, stub_id, was_us, due_us))
                committed.timers_us += [due_us] if due_us else []
            elif table is MAILBOXES:
                writes.extend(_mailbox_writes(MAILBOXES.decode(stored) if stored else None, row))
                committed.timers_us += [row.due_us] if row and row.due_us else []
            elif table is LIMITERS:
                writes.extend(_limiter_writes(LIMITERS.decode(stored) if stored else None, row))
                committed.timers_us += [row.due_us] if row and row.due_us else []
            elif table is NOTES and row is not None:
                committed.note_targets.add(ids.partition_of(row.id, self._partitions))
            elif table is JOBS and row is not None:
                committed.jobs.append(row)
            elif table is VERDICTS:
                writes.extend(expiry_indexes.verdict_writes(key, stored, row))
            elif table is TOMBSTONES:
                writes.extend(self.removals.note(stored, row))
                committed.has_removals = True
            elif table is ACTIVATIONS:
                committed.has_activation = True
            elif table is FUNCTION_PAUSES:
                self.function_pauses, committed.has_function_pauses = row, True
            elif table is PARTITION and self.keeps_outputs:
                writes.extend(_acknowledged_outputs(PARTITION.decode(stored) if stored else Partition(), row))
        return writes

    def pinned_rows(self) -> Generator[StoredRow, None, None]:
        """The fold's rows and the unpublished outputs, as they are now. A thread may read them later."""
        outputs = OUTPUTS.key("")
        ranges = [(b"", b"A"), (outputs, outputs + b"\xff"), (b"a", b"\xff")]
        scans = [self.rocks.scan(b"", start, below=below) for start, below in ranges]
        begun = [chain(list(islice(scan, 1)), scan) for scan in scans]  # The first row fixes a scan's view.
        return (row for row in chain(*begun))

    async def clear(self) -> None:
        self.rocks.finish_bulk()
        await self.cache.clear()
        self._read_rows_kept_in_memory()

    def load(self, rows: list[StoredRow]) -> None:
        """Adds rows of a snapshot, and their index entries."""
        indexed = [
            (table := TABLES[chr(letter)], key, None, value, table.decode(value))
            for key, value in rows
            if (letter := key[letter_index(key)]) not in _UNINDEXED
        ]
        indexed += [
            (ENTRIES, key, None, value, None)
            for key, value in rows
            if label_index.is_creation(key)
            or (causes.may_be_failure(value) and chr(key[letter_index(key)]) == ENTRIES.letter)
        ]
        self.rocks.write_in_bulk(rows)
        self.rocks.write(self._index_writes(indexed, Committed()))
        self.indexes.prepare_flush()
        self.rocks.flush()

    def finish_loading(self, position: Position) -> None:
        self.rocks.finish_bulk()
        self.cache.commit_loaded(position)
        self.rocks.flush()
        self._read_rows_kept_in_memory()

    def _note_removed(self, row: Execution | Delay, committed: Committed) -> None:
        self.indexes.note_removed(row)
        self.changes.forget(row.id)
        if isinstance(row, Execution) and row.phase != "finished":
            committed.removed_unfinished.append(row)

    def get(self, table: Table[Row], key: bytes) -> Row | None:
        stored = self.rocks.get(key)
        return None if stored is None else table.decode(stored)

    def require(self, table: Table[Row], key: bytes) -> Row:
        return table.decode(self._require(key))

    def _require(self, key: bytes) -> bytes:
        row = self.rocks.get(key)
        if row is None:
            raise CorruptState(f"the row {key!r} is missing from {self.rocks.folder}")
        return row

    def execution(self, execution_id: str) -> Execution | None:
        """None for one of a deleted tree, even while its row is still there."""
        if self.removals and execution_id[: ids.ROOT_CHARS] in self.removals:
            return None
        return self.get(EXECUTIONS, EXECUTIONS.key(execution_id))

    def last_run(self, execution_id: str) -> Execution | None:
        """The run whose result counts for this one, which may have continued and been deleted."""
        run = self.execution(execution_id)
        if run is not None and run.continued_as is None:
            return run
        return self.execution(chains.last_id(self.state(), execution_id))

    def tombstone(self, any_id: str) -> Tombstone | None:
        root_id = ids.root_id(any_id)
        return self.get(TOMBSTONES, TOMBSTONES.key(root_id)) if ids.is_top_level_id(root_id) else None

    def encoded(self, table: Table[Row], name: str, first: int, last: int) -> Sequence[bytes]:
        """The numbered rows `first` to `last` of one execution, as stored. They are read when used."""
        return Lazy(partial(self._encoded, table, name), range(first, last + 1))

    def _encoded(self, table: Table[Row], name: str, start: int, stop: int) -> Iterator[bytes]:
        key = partial(table.numbered, name)
        if stop - start > _FEW_ROWS:  # These rows are only ever added, so those in the buffer are the last.
            stored = bisect_left(
                range(start, stop), True, key=lambda number: self.rocks.is_buffered(key(number))
            )
            yield from self.rocks.values(table.prefix(name), key(start), stored)
            start += stored
        for number in range(start, stop):
            yield self._require(key(number))

    def output(self, topic: OutputTopic, number: int) -> EntryAt | DeadLetter:
        return self.require(OUTPUTS, OUTPUTS.numbered(topic, number))

    def timers(self, from_us: int, below_us: int) -> Iterator[tuple[int, str]]:
        return self.indexes.scan_timed(indexes.TIMERS, from_us, below_us=below_us)

    def timers_set_after(self, time_us: int) -> Iterator[tuple[int, str]]:
        return self.indexes.scan_timed(indexes.TIMERS_BY_START, time_us + 1, below_us=2**63)

    def awaited_stubs(self, id_prefix: str) -> list[str]:
        """Those that do not exist and have early answers, and the timers of mailboxes without a workflow."""
        return [key[1:].decode() for key, _ in self.rocks.scan(_AWAITED_STUBS + id_prefix.encode())]

    def unanswered_requests(self) -> list[Request]:
        return [self.require(REQUESTS, key[1:]) for key, _ in self.rocks.scan(_REQUEST_KEYS)]

    def undelivered_notes(self) -> int:
        channels = (CHANNELS.decode(row) for _, row in self.rocks.scan(CHANNELS.key("")))
        return sum(channel.sent - channel.acknowledged for channel in channels)

    def ids_that_may_be_owed(self) -> list[str]:
        """Whatever else is unfinished waits for a timer, a response or an operator."""
        listed = self._ids(
            ("pending", "locked", "cancelling"), ("workflow", "activity", "external", "webhook", "cron")
        )
        # A retry copies its history even while it waits for a limit or for its parent.
        inheriting = [key[1:].decode() for key, _ in self.rocks.scan(_INHERITING_IDS)]
        return list(dict.fromkeys(listed + inheriting))

    def ids_waiting_for_a_turn(self) -> list[str]:
        return self._ids(("pending",), ("workflow", "activity", "external"))

    def ids_under_limits(self, ffqns: Container[str]) -> list[str]:
        """Those that may hold a place, and then those that may wait for one."""
        groups = [group for group in self.indexes.sizes if group.ffqn in ffqns]
        running = (each for each in groups if each.state in ("locked", "blocked", "paused", "cancelling"))
        others = (each for each in groups if each.state in ("pending", "scheduled"))
        return self._members(running) + self._members(others)

    def waits_for_its_function(self, execution: Execution) -> bool:
        return function_pauses.holds(self.function_pauses, execution)

    def due_cron_drivers(self) -> list[str]:
        return self._ids(("pending",), ("cron",))

    def cron_drivers(self) -> list[str]:
        return self._ids(LISTED_STATES, ("cron",))

    def running_attempts(self) -> list[tuple[str, Run]]:
        activities = map(self.execution, self._ids(("locked", "cancelling"), ("activity", "webhook")))
        return [(activity.id, activity.run) for activity in activities if activity and activity.run]

    def _ids(self, states: Container[ListedState], kinds: Container[FunctionKind]) -> list[str]:
        """Without those that wait for a limit."""
        groups = (each for each in self.indexes.sizes if each.state in states and each.kind in kinds)
        return self._members(group for group in groups if group.waits_for is None)

    def _members(self, groups: Iterable[indexes.Group]) -> list[str]:
        """Oldest first."""
        found: list[tuple[int, str]] = []
        for group in groups:
            members = self.indexes.scan_timed(indexes.group_prefix(group))
            found.extend(islice(members, self.indexes.sizes[group]))
        return [execution_id for _, execution_id in sorted(found)]

    def flush(self) -> None:
        """Stores the write buffer, unless the log has yet to confirm some of its records."""
        if self.cache.may_flush:
            self.indexes.prepare_flush()
            self.cache.flush()

    def close(self) -> None:
        try:
            self.indexes.prepare_flush()
        finally:
            self.cache.close()


def _mailbox_writes(before: Mailbox | None, after: Mailbox | None) -> Iterator[indexes.Write]:
    if (mailbox := after or before) is None:
        return
    timer_id = mailbox.id + TIMER_SUFFIX
    was_us, due_us = before.due_us if before else None, after.due_us if after else None
    yield from indexes.moved_in_time(indexes.TIMERS, timer_id, was_us, due_us)
    was_early, is_early = (each is not None and each.workflow_id is None for each in (before, after))
    if was_early != is_early:
        yield _AWAITED_STUBS + timer_id.encode(), b"" if is_early else None


def _limiter_writes(before: Limiter | None, after: Limiter | None) -> Iterator[indexes.Write]:
    was, now = (each if each and each.due_us else None for each in (before, after))
    if limiter := now or was:
        name = limiter.gate.limiter_id
        yield from indexes.moved_in_time(
            indexes.TIMERS, name, was.due_us if was else None, now.due_us if now else None
        )
        yield from indexes.moved_in_time(
            indexes.TIMERS_BY_START,
            name,
            was.timer_set_us if was else None,
            now.timer_set_us if now else None,
        )


def _acknowledged_outputs(before: Partition, after: Partition) -> Iterator[indexes.Write]:
    for topic, mark in after.marks.items():
        for number in range(before.marks.get(topic, 0) + 1, mark + 1):
            yield OUTPUTS.numbered(topic, number), None
