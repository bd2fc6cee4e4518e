"""Fills a store from a snapshot."""

import logging
from functools import partial

from tekhen.log.snapshots import SnapshotSource
from tekhen.protocol.errors import NotAllowed, StorageError, Trimmed
from tekhen.protocol.retry import until_answered
from tekhen.scheduling.turns import Turns
from tekhen.store import snapshots
from tekhen.store.partition import PartitionStore

logger = logging.getLogger(__name__)


async def resume(store: PartitionStore, source: SnapshotSource, turns: Turns | None = None) -> None:
    """Afterwards the inbox has every record that the store has yet to fold."""
    try:
        await store.cache.verify()
        if store.cache.next_offset:
            return
    except Trimmed:
        pass
    await restore(store, source, turns=turns)


async def restore(
    store: PartitionStore,
    source: SnapshotSource,
    at_most: int | None = None,
    *,
    oldest: bool = False,
    turns: Turns | None = None,
) -> None:
    """Replaces the rows by the newest good snapshot's, up to the offset `at_most`, or by the oldest's.

    Without one it leaves the store empty, or raises StorageError if the inbox has been trimmed.
    """
    first, end = await until_answered(source.inbox_span)
    try:
        if end and await _load_any(store, source, at_most, turns, oldest=oldest):
            return
    except NotAllowed:
        if first:
            raise
    if first:
        raise StorageError(
            f"records are missing from partition {store.number} of the inbox, below offset {first}, and no "
            f"snapshot stands in for them. Either the inbox was truncated, or {source.name} has lost its "
            "snapshots. Restore them before starting a node"
        )
    await store.clear()


async def _load_any(
    store: PartitionStore, source: SnapshotSource, at_most: int | None, turns: Turns | None, *, oldest: bool
) -> bool:
    def note_damage(error: snapshots.DamagedSnapshot) -> None:
        store.damaged_snapshots += 1
        snapshots.report(error)

    looked_at = None
    # The owner may write new snapshots meanwhile, and remove those that are being read.
    while (span := await until_answered(source.span)) != looked_at:
        looked_at = span
        async for found in snapshots.newest_first(source, at_most, note_damage, reverse=oldest):
            try:
                await load(store, source, found, turns)
            except snapshots.DamagedSnapshot as error:
                if (await until_answered(source.span)).first > found.snapshot.first_position:
                    break
                note_damage(error)
            else:
                message = "Loaded partition %d from its snapshot at offset %d"
                logger.info(message, store.number, found.snapshot.offset, extra={"partition": store.number})
                return True
    return False


async def load(
    store: PartitionStore, source: SnapshotSource, found: snapshots.Found, turns: Turns | None = None
) -> None:
    """The position is stored last, so a load that is interrupted leaves a store that counts as empty."""
    await store.clear()
    async for rows in snapshots.read_rows(source, found):
        if turns is None:
            store.load(rows)
        else:
            await turns.take(partial(store.load, rows))
    store.finish_loading(found.position)
