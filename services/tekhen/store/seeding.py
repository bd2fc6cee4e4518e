"""Gives a new partition rows that no record of its inbox has made."""

from collections.abc import Iterable
from functools import partial

from tekhen.formats import envelopes
from tekhen.formats.events import Seeded, SnapshotTaken
from tekhen.formats.row_schemas import StoredRow
from tekhen.formats.rows import Partition
from tekhen.formats.tables import SNAPSHOTS_KEY
from tekhen.log.snapshots import SnapshotStorage
from tekhen.log.streams import Stream
from tekhen.protocol.errors import StorageError
from tekhen.protocol.retry import until_answered
from tekhen.store import snapshots
from tekhen.store.cache import position_after

SEEDED = envelopes.encode(Seeded())


async def seed(
    inbox: Stream, storage: SnapshotStorage, rows: Iterable[StoredRow], partition: Partition
) -> None:
    """`rows` are in the order of their keys, and `partition` is the one among them.

    Repeat it if it was interrupted, before any node starts.
    """
    await until_answered(storage.prepare)
    if not await until_answered(inbox.end):
        await until_answered(partial(inbox.append, SEEDED))
    first = await until_answered(partial(storage.inbox_record, 0))
    if first is None or first.payload != SEEDED:
        raise StorageError(f"{inbox.name} is already in use")
    kept = (row for row in rows if row[0] != SNAPSHOTS_KEY)
    snapshot = await snapshots.write(storage, kept, position_after(first), partition)
    await snapshots.check(storage, snapshot)
    await until_answered(partial(inbox.append, envelopes.encode(SnapshotTaken(snapshot))))
