"""Writes what a log of either kind held at a cut, as the files of a cluster's backup."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

from msgspec import DecodeError, json

from tekhen.formats import envelopes
from tekhen.formats.control_records import AppendsHeld, ControlRecord, InboxBegun, SourceStarted
from tekhen.formats.fold.apply import fold
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.log.streams import Log, Record, Stream, read
from tekhen.node.data_folder import DataFolder
from tekhen.node.moving import files
from tekhen.node.services import open_services
from tekhen.protocol.errors import StorageError, Trimmed
from tekhen.protocol.retry import until_answered
from tekhen.registry.restores import Restore, RestoreRecord
from tekhen.scheduling.threads import in_thread
from tekhen.store import restoring
from tekhen.store.partition import PartitionStore

_BATCH_RECORDS = 64  # Few, since each may hold a large value.


async def export(
    log: Log,
    control_end: int,
    inbox_ends: Sequence[int],
    callback_keys: Sequence[bytes],
    writer: files.Writer,
    scratch: Path,
) -> None:
    """Raises Trimmed if an owner has removed records that were yet to be read."""
    with writer.file(files.CALLBACK_KEYS) as frames:
        for key in callback_keys:
            frames.add(key)
    with writer.file(files.CONTROL) as frames:
        async for record in _portable_control(log.control, control_end):
            frames.add_record(record)
    for number, end in enumerate(inbox_ends):
        folder, keeps_outputs = scratch / "partition", log.outlet is not None
        store = PartitionStore(folder, log.inbox(number), number, log.partitions, keeps_outputs=keeps_outputs)
        with closing(store):
            storage = log.snapshots(number)
            try:
                await restoring.restore(store, storage, at_most=end)
                await _fold_up_to(store, end)
            except StorageError:
                if (await until_answered(storage.inbox_span)).first >= end > 0:
                    raise Trimmed(f"{store.cache.stream.name} was trimmed beyond the backup") from None
                raise
            store.flush()
            await in_thread(partial(writer.write_rows, number, store.pinned_rows()))
        shutil.rmtree(folder)


async def export_embedded(folder: DataFolder, target: Path, scratch: Path) -> None:
    """It works on a copy, since opening a log writes to it."""
    copy = DataFolder(scratch / "copy")
    await in_thread(partial(folder.back_up, copy.path))
    writer, key = files.Writer(target), copy.existing_callback_key()
    async with open_services() as services:
        log = services.enter_context(closing(EmbeddedLog(copy.log)))
        await services.start(log.serve())
        control_end = await log.control.end() - 1  # The copy ends with a pause, whose time is that of now.
        await export(log, control_end, [await log.inbox(0).end()], [key] if key else [], writer, scratch)
    with writer.file(files.UNREAD):
        pass
    writer.finish("", log.partitions, [])
    shutil.rmtree(copy.path)


async def _records(stream: Stream, offset: int, end: int) -> AsyncIterator[Record]:
    if offset < end:
        async with aclosing(read(stream, offset)) as batches:
            async for batch in batches:
                for record in batch:
                    if record.offset != offset:
                        raise StorageError(f"{stream.name} has lost records at offset {offset}")
                    yield record
                    if (offset := offset + 1) == end:
                        return


def _unreadable(stream: Stream, record: Record, error: DecodeError) -> StorageError:
    return StorageError(
        f"offset {record.offset} of {stream.name} cannot be read ({error}). "
        "Is this command older than the server?"
    )


async def _portable_control(control: Stream, end: int) -> AsyncIterator[Record]:
    """Without what concerns only this app's topics. What a restore has copied counts as it was before."""
    restore = Restore()
    async for record in _records(control, 0, end):
        try:
            content = json.decode(record.payload, type=ControlRecord)
        except DecodeError as error:
            raise _unreadable(control, record, error) from None
        kept = restore.take(record.offset, content) if isinstance(content, RestoreRecord) else record
        if kept is not record and kept is not None:
            content = json.decode(kept.payload, type=ControlRecord)
        if kept is not None and not isinstance(content, InboxBegun | SourceStarted | AppendsHeld):
            yield kept


async def _fold_up_to(store: PartitionStore, end: int) -> None:
    state, inbox = store.state(), store.cache.stream
    async for record in _records(inbox, store.cache.next_offset, end):
        try:
            fold(state, envelopes.decode(record.payload), record.time_ms)
        except DecodeError as error:
            raise _unreadable(inbox, record, error) from None
        if record.offset % _BATCH_RECORDS == 0 or record.offset + 1 == end:
            store.commit(state, record)
            state = store.state()
            if store.rocks.is_full:
                store.flush()
