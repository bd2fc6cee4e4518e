"""Checks limits and order without the limiters' rows: from histories, and from a retry's own row."""

import json
import re
from collections import defaultdict

from tekhen.formats import events, history, ids
from tests.simulation.chain_oracle import ChainOracle
from tests.simulation.moving_world import MovingOracle
from tests.simulation.oracle import Oracle
from tests.simulation.programs import WORK
from tests.simulation.promises import CONCURRENCY, IN_ORDER, RATE, require

_BACK_OFFS = (history.TemporarilyFailed, history.TemporarilyTimedOut)
_LIMITER_ID = re.compile(b"L_[0-9A-Z]{26}")
_STAMP_SLACK_MS = 2


class LimitOracle(Oracle):
    def __init__(self, partitions, *, publishes):
        super().__init__(partitions, publishes=publishes)
        self.functions = {}  # with the loosest limits that any run may be under
        self.workflows_share_a_queue = False
        self.holders = defaultdict(set)  # by queue
        self.in_line = defaultdict(list)  # by queue: acknowledged, and not yet started
        self.must_follow = {}  # by run of an ordered source: the earlier ones with its key
        self._ends = {}  # by run: its successor, or None
        self._earlier = {}  # by run: those that were in line when it was submitted
        self._out_of_line = set()
        self._unstarted_retries = set()
        self._starts_ms = defaultdict(list)  # by queue
        self._now_ms = self._latest_ms = 0

    def queue_of(self, kind, ffqn, params):
        """With its limit. Both are None for a function without one."""
        limit = getattr(self.functions.get(ffqn), kind, None)
        if limit is None:
            return None, None
        return (kind, limit.group or ffqn, limit.key and json.loads(params)[int(limit.key[1:])]), limit

    def _first_queue(self, ffqn, params):
        concurrency = self.queue_of("concurrency", ffqn, params)
        return concurrency if concurrency[0] else self.queue_of("rate", ffqn, params)

    def submitting(self, run, ffqn, params, earlier_records=()):
        self._earlier[run] = [*self.in_line[self._first_queue(ffqn, params)[0]], *earlier_records]

    def acknowledged(self, run, ffqn, params):
        self.in_line[self._first_queue(ffqn, params)[0]].append(run)

    def append(self, partition, record):
        self._now_ms, self._latest_ms = record.time_ms, max(self._latest_ms, record.time_ms)
        folded = super().append(partition, record)
        for run in sorted(self._unstarted_retries):
            if ids.partition_of(run, len(self._stores)) == partition:
                self._follow_retry(self._stores[partition].execution(run))
        return folded

    def _follow_retry(self, run):
        """Its start leaves no entry, so only its row shows that."""
        has_started = run.admission.has_started if run.admission else not (run.inheriting or run.ending)
        if has_started or run.ending:
            self._unstarted_retries.remove(run.id)
        if has_started:
            self._start(run.id, self.entries[run.id][0])
            self._out_of_line.add(run.id)

    def _may_fail(self, owner, failure):
        """A child of a workflow may, if all workflows share their places."""
        created = self.entries[owner][0]
        if self.workflows_share_a_queue and created.ffqn != WORK and "ancestor" in (failure.reason or ""):
            self.seen["a descendant fails for its ancestor's place"] += 1
            return json.loads(created.params)[1] > 0
        return super()._may_fail(owner, failure)

    def _add_entry(self, owner, entry, partition):
        is_copy = self.retries.is_copy(owner, entry)
        super()._add_entry(owner, entry, partition)
        created = self.entries[owner][0]
        if created.ffqn not in self.functions:
            return
        if is_copy:
            if created.ffqn != WORK:
                self._unstarted_retries.add(owner)
            return
        queue, limit = self.queue_of("concurrency", created.ffqn, created.params)
        holders = self.holders[queue]
        match entry:
            case history.Locked() if created.ffqn == WORK or owner not in holders:
                self._start(owner, created)
            case history.Finished():
                self._ends[owner] = entry.continued_as
                if entry.continued_as and owner in holders:
                    holders.add(entry.continued_as)
                    self.seen["a place goes to a successor"] += bool(limit)
                holders.discard(owner)
            case history.Paused() | history.PausedOnFailure() | history.Unlocked() if created.ffqn == WORK:
                holders.discard(owner)
            case _ if isinstance(entry, _BACK_OFFS) and created.ffqn == WORK and not (limit and limit.key):
                holders.discard(owner)
        if isinstance(
            entry, history.Locked | history.Finished | history.Paused | history.CancellationRequested
        ):
            self._out_of_line.add(owner)

    def _start(self, owner, created):
        queue, limit = self.queue_of("concurrency", created.ffqn, created.params)
        holders = self.holders[queue]
        holders.add(owner)
        if (member := ids.membership(owner)) and member.owner_id in self._unstarted_retries:
            parent = self.entries[member.owner_id][0]
            require(
                not self._first_queue(parent.ffqn, parent.params)[0], IN_ORDER, f"{owner} passed its parent"
            )
        require(not limit or len(holders) <= limit.limit, CONCURRENCY, f"{queue}: {sorted(holders)}")
        self.seen["every place is taken"] += bool(limit and len(holders) == limit.limit)
        self._check_order(owner, created)
        self._check_source_order(owner)
        self._check_rate(owner, created)

    def _check_order(self, run, created):
        """Those ahead that have not started must have places too, or it has passed them."""
        queue, limit = self._first_queue(created.ffqn, created.params)
        if limit and limit.group and not limit.key and self.seen["FunctionsPaused", "accepted"]:
            return  # The runs of a paused function have left this queue.
        if limit and run in self._earlier and run not in self._out_of_line:
            ahead = [each for each in self._earlier[run] if each not in self._out_of_line]
            taken = len(ahead) + max(len(self.holders[queue]), 1)
            require(taken <= limit.limit, IN_ORDER, f"{queue}: {run} started before {ahead}")
            self.seen["a run starts after earlier ones", queue[0]] += bool(self._earlier[run])

    def _check_source_order(self, run):
        for last in self.must_follow.get(run, ()):
            while successor := self._ends.get(last):
                last = successor
            require(last in self._ends, IN_ORDER, f"{run} started before {last} had ended")
            self.seen["a record runs after those with its key"] += 1

    def _check_rate(self, run, created):
        queue, limit = self.queue_of("rate", created.ffqn, created.params)
        if limit and self._now_ms == self._latest_ms:  # Otherwise the log's clock has gone back.
            starts = self._starts_ms[queue]
            starts.append(self._now_ms)
            if len(starts) > limit.limit:
                took_ms = self._now_ms - starts[-limit.limit - 1]
                require(took_ms >= limit.per_ms - _STAMP_SLACK_MS, RATE, f"{queue}: {run}, in {took_ms} ms")
                self.seen["a rate holds a start back"] += took_ms < limit.per_ms * 1.1

    def limiter_rows(self):
        return [key for store in self._stores for key, _ in store.rocks.scan(b"") if _LIMITER_ID.search(key)]


class LimitedChainOracle(LimitOracle, ChainOracle):
    def _refuses_for_good(self, event):
        """The id of a batch of notes only names its partition."""
        return super()._refuses_for_good(event) and not isinstance(event, events.NotesDelivered)


class LimitedMovingOracle(LimitOracle, MovingOracle):
    pass
