"""Takes a partition's snapshots, and trims its inbox below the one before the last."""

import asyncio
import logging
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

from tekhen.formats.events import SnapshotTaken
from tekhen.formats.fold.snapshots import recorded
from tekhen.formats.snapshots import RecordedSnapshot, Snapshot
from tekhen.log.snapshots import SnapshotStorage
from tekhen.processor.context import PartitionContext
from tekhen.protocol import bounds
from tekhen.protocol.errors import Misread, NotAllowed, StorageError, Trimmed
from tekhen.protocol.retry import until_answered
from tekhen.store import snapshots
from tekhen.store.snapshots import DamagedSnapshot

logger = logging.getLogger(__name__)

_LOOK_EVERY_S = 1.0
_LOOKS_PER_SURVEY = 60
_CHECK_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 600.0
_SHORTEST_PERIOD_MS = 10_000
# However short the retention, the passing of time alone causes no more writing than this.
_BYTES_PER_MS = 1000
_USUAL_RECORD_BYTES = 300


@dataclass
class Snapshotting:
    """What the owners of one node share."""

    log_bytes: int = (
        bounds.DEFAULT_SNAPSHOT_LOG_BYTES
    )  # the least that an inbox grows by between two snapshots
    spare_ms: int = bounds.DEFAULT_SPARED_LOG_HOURS * 3_600_000  # Records that are younger are not trimmed.
    taken: int = 0
    failures: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # Several at once would slow the node down.
    last_warning: str = ""


class Snapshots:
    def __init__(self, context: PartitionContext, storage: SnapshotStorage, shared: Snapshotting) -> None:
        self.inbox_first = 0
        self._context = context
        self._store = context.store
        self._storage = storage
        self._shared = shared
        self._damaged: set[Snapshot] = set()
        self._damage_made_up_for = 0
        self._trimmed_at: Snapshot | None = None
        self._began_ms: int | None = None
        # The snapshot from which the inbox's growth is counted, and the cache's count of bytes there.
        self._counted_from: tuple[int, int] | None = None

    def recorded(self) -> list[RecordedSnapshot]:
        return recorded(self._store.state())

    async def serve(self) -> None:
        """A failure leaves the inbox untrimmed, and the partition at work."""
        pause_s, looks = _LOOK_EVERY_S, 0
        while True:
            await asyncio.sleep(pause_s)
            try:
                if looks % _LOOKS_PER_SURVEY == 0:
                    await self._survey()
                looks += 1
                if await self._is_due():
                    await self.take_now()
                await self.trim(self._shared.spare_ms)
                pause_s = _LOOK_EVERY_S
            except (Trimmed, Misread):
                raise
            except StorageError as error:
                self._report(error)
                pause_s = min(4 * pause_s, _LONGEST_PAUSE_S)

    def _report(self, error: StorageError) -> None:
        self._shared.failures += 1
        if not isinstance(error, NotAllowed):
            logger.error(
                "A snapshot of partition %d failed, and will be tried again: %s", self._store.number, error
            )
        elif str(error) != self._shared.last_warning:
            self._shared.last_warning = str(error)
            logger.warning("The inbox is not trimmed, since %s", error)

    def _good(self) -> list[RecordedSnapshot]:
        """As far as this owner knows."""
        return [each for each in self.recorded() if each.snapshot not in self._damaged]

    async def _survey(self) -> None:
        """Notices snapshots that are gone, while this node's state can still replace them."""
        if good := self._good():
            first = (await until_answered(self._storage.inbox_span)).first
            self.inbox_first = max(self.inbox_first, first)  # An erasure may have trimmed meanwhile.
        for each in reversed(good):
            try:
                await snapshots.open_recorded(self._storage, each.snapshot)
            except DamagedSnapshot as error:
                await self._note_damage(each.snapshot, error)
            else:
                return

    async def _note_damage(self, snapshot: Snapshot, error: DamagedSnapshot) -> None:
        was_trimmed_away = (await until_answered(self._storage.inbox_span)).first >= snapshot.offset
        self._damaged.add(snapshot)
        if not was_trimmed_away:
            self._store.damaged_snapshots += 1
            logger.error("%s. Taking another", error)

    async def _is_due(self) -> bool:
        known, end = self.recorded(), self._store.cache.next_offset
        if self._store.damaged_snapshots > self._damage_made_up_for:
            return end > 0
        if self._damaged and self.inbox_first and len(self._good()) < 2:
            return True
        offset, size = (known[-1].snapshot.offset, known[-1].snapshot.size_bytes) if known else (0, 0)
        if self._bytes_since(offset) >= max(size, self._shared.log_bytes):
            return True
        # Time counts too, or what retention has deleted would stay in a quiet partition for ever.
        if end - (known[-2].snapshot.offset if len(known) > 1 else 0) <= len(known[-2:]):
            return False  # There is no record but those of the last two snapshots.
        if not known and self._began_ms is None:
            first = await until_answered(partial(self._storage.inbox_record, 0))
            if first is None:  # It is not durable yet, or the node is about to stop at a truncated inbox.
                return False
            self._began_ms = first.time_ms
        age_ms = self._context.clock.now_ms() - (known[-1].time_ms if known else self._began_ms or 0)
        return age_ms >= max(self._shared.spare_ms, _SHORTEST_PERIOD_MS, size // _BYTES_PER_MS)

    def _bytes_since(self, offset: int) -> int:
        """The records from before this owner's time are estimated."""
        cache = self._store.cache
        if self._counted_from is None or self._counted_from[0] != offset:
            unseen = max(0, cache.next_offset - offset - cache.records_taken)
            seen = cache.bytes_taken * (cache.next_offset - offset - unseen) // max(cache.records_taken, 1)
            self._counted_from = offset, cache.bytes_taken - seen - unseen * _USUAL_RECORD_BYTES
        return cache.bytes_taken - self._counted_from[1]

    async def wait_for_turn(self) -> None:
        """Returns once any snapshot that was being taken has been written, or given up."""
        async with self._shared.turn:
            pass

    async def take_now(self) -> None:
        """Returns once a snapshot of all that has been folded is written, checked and recorded."""
        async with self._shared.turn:
            while self._store.cache.next_offset and not await self._take():
                pass

    async def _take(self) -> bool:
        """False if another owner's was recorded meanwhile."""
        store, storage = self._store, self._storage
        await until_answered(storage.prepare)
        newest = known[-1].snapshot if (known := self.recorded()) else None
        unrecorded_from = newest.manifest_position + 1 if newest else 0
        await storage.discard_from(unrecorded_from)
        damage, bytes_taken = store.damaged_snapshots, store.cache.bytes_taken
        position, partition = store.cache.position, store.state().partition
        try:
            with closing(store.pinned_rows()) as rows:
                await until_answered(partial(store.cache.stream.confirm, position.next_offset))
                snapshot = await snapshots.write(
                    storage, rows, position, partition, gives_way_to=lambda: store.cache.records_taken
                )
            await snapshots.check(storage, snapshot, _CHECK_PAUSE_S)
        except StorageError:
            with suppress(StorageError):
                await storage.discard_from(unrecorded_from)  # The disk may be full.
            raise
        event = SnapshotTaken(snapshot, newest.digest if newest else None, self.inbox_first)
        if not (await self._context.proposals.append_with_retry(event)).succeeded:
            return False
        self._shared.taken += 1
        self._damage_made_up_for = damage
        self._counted_from = snapshot.offset, bytes_taken
        logger.debug("Took a snapshot of partition %d at offset %d", store.number, snapshot.offset)
        return True

    async def trim(self, spare_ms: int) -> None:
        """Removes what lies below the newest snapshot that is old enough, and is followed by a good one."""
        if self._choose(spare_ms) is None:
            return
        async with self._shared.turn:
            await self._store.cache.wait_until_confirmed()
            while (chosen := self._choose(spare_ms)) is not None:
                base, newest = chosen
                self.inbox_first = (await until_answered(self._storage.inbox_span)).first
                first_position = (await until_answered(self._storage.span)).first
                is_done = self.inbox_first >= base.offset - 1 and first_position >= base.first_position
                if is_done or self.inbox_first >= base.offset:
                    self._trimmed_at = base
                elif await self._is_good(newest) and await self._is_good(base):
                    # The record before the snapshot stays. It tells a trimmed inbox from any other.
                    await until_answered(partial(self._storage.trim_inbox, base.offset - 1))
                    await until_answered(partial(self._storage.remove_below, base.first_position))
                    self.inbox_first, self._trimmed_at = base.offset - 1, base

    def _choose(self, spare_ms: int) -> tuple[Snapshot, Snapshot] | None:
        """Where to trim, and the newest snapshot. None if there is nothing to do."""
        good = self._good()
        before_ms = self._context.clock.now_ms() - spare_ms
        old = [each.snapshot for each in good[:-1] if not spare_ms or each.time_ms <= before_ms]
        if not old or (self._trimmed_at and old[-1].offset <= self._trimmed_at.offset):
            return None
        return old[-1], good[-1].snapshot

    async def _is_good(self, snapshot: Snapshot) -> bool:
        try:
            await snapshots.check(self._storage, snapshot, _CHECK_PAUSE_S)
        except DamagedSnapshot as error:
            await self._note_damage(snapshot, error)
            return False
        return True
