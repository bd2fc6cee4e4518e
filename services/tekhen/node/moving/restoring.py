"""Loads a backup of either kind into a new app on Kafka.

The first record of `control` says that a restore has begun, and from which backup. No node runs until a last
one says that it has finished. Every step in between can be repeated.
"""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw, json
from msgspec.structs import replace

from tekhen.cluster.sources import group_prefix
from tekhen.config.settings import Settings
from tekhen.deployment.verify import Options
from tekhen.disk.files import scratch_folder
from tekhen.formats import actors
from tekhen.formats.control_records import (
    ControlRecord,
    Copied,
    DeploymentActivated,
    DeploymentStored,
    FunctionPauseSet,
    RestoreBegun,
    RestoreFinished,
)
from tekhen.formats.events import FunctionsPaused
from tekhen.formats.fold import function_pauses
from tekhen.formats.versions import FORMAT
from tekhen.log.embedded.recovery import holds_log
from tekhen.log.kafka.log import KafkaLog, open_kafka
from tekhen.log.streams import Record
from tekhen.node.continuity import Continuity
from tekhen.node.data_folder import BACKUP_MANIFEST, DataFolder
from tekhen.node.moving import files, positions
from tekhen.node.moving.exporting import export_embedded
from tekhen.node.moving.staging import Staging
from tekhen.node.services import open_services
from tekhen.outbound.former_keys import seal
from tekhen.processor.duties.control_copier import activation_event
from tekhen.processor.ingress import Ingress
from tekhen.protocol.errors import StorageError
from tekhen.protocol.public_records import read_fulfilment, read_submission
from tekhen.protocol.retry import until_answered
from tekhen.registry.registry import Registry
from tekhen.registry.restores import LEFT_OUT
from tekhen.scheduling.cancelling import gather
from tekhen.scheduling.threads import in_thread
from tekhen.store.seeding import seed

_SENT_AT_ONCE = 256
_BYTES_AT_ONCE = 4 << 20


class Restored(NamedTuple):
    executions: int
    partitions: int
    former_pauses: FunctionsPaused


async def restore(source: Path, settings: Settings, secret: str) -> Restored:
    with scratch_folder("tekhen-restore-") as scratch:
        backup = await _open(source, scratch)
        if not any(isinstance(_content(record), DeploymentActivated) for record in backup.control()):
            raise StorageError(f"{source} has never had an active deployment, so there is nothing to restore")
        async with open_services() as services:
            log = await services.enter_async_context(open_kafka(settings))
            await services.start(log.serve())
            registry = Registry(scratch / "control", log, Options(), is_restoring=True)
            services.enter_context(closing(registry))
            await services.start(registry.serve())
            loading = _Loading(backup, log, registry)
            await loading.require_new_app()

            # All that the backup itself can make fail comes before the first record.
            old_partitions = range(backup.manifest.partitions)
            staging = services.enter_context(closing(Staging(scratch / "rows", len(old_partitions))))
            for number in old_partitions:
                await in_thread(partial(staging.add_old, number, backup.rows(number)))
            pauses = [function_pauses.current(staging.old_state(number)) for number in old_partitions]

            await loading.begin()
            await loading.copy_control()
            await in_thread(partial(_catch_up_with_control, staging, registry))
            await in_thread(partial(staging.repartition, log.partitions))
            for number in range(log.partitions):
                row = staging.new_state(number, log.partitions).partition
                for _ in range(2):  # No record stands behind them, so a damaged one needs another.
                    await seed(log.inbox(number), log.snapshots(number), staging.new_rows(number), row)
            await loading.submit_unread(settings.limits.max_persisted_value_size_bytes)
            await loading.finish(secret)
            newest_pauses = max(pauses, key=lambda each: each.control_offset)
            return Restored(backup.manifest.executions, log.partitions, newest_pauses)


async def _open(source: Path, scratch: Path) -> files.Reader:
    if source.suffix == ".partial":
        raise StorageError(f"{source} is what an interrupted backup has left. Delete it, and back up again")
    if (source / BACKUP_MANIFEST).exists():
        return files.Reader(source)
    folder, converted = DataFolder(source), scratch / "backup"
    if not holds_log(folder.log):
        raise StorageError(f"{source} is neither a whole backup nor the data folder of an embedded engine")
    if folder.is_in_use():
        raise StorageError(
            f"a server is running on {source}. Stop it to move it, or restore a `tekhen server backup` of it"
        )
    converted.mkdir()
    await export_embedded(folder, converted, scratch)
    return files.Reader(converted)


def _content(record: Record) -> ControlRecord:
    content: ControlRecord = json.decode(record.payload, type=ControlRecord)
    return content


def _catch_up_with_control(staging: Staging, registry: Registry) -> None:
    """Owners may not have copied everything by the cut. The fold ignores what they have."""
    for activation in registry.activations:
        staging.fold_everywhere(activation_event(activation), activation.time_ms)
    for step in registry.deletion_steps:
        staging.fold_everywhere(step, 0)
    staging.fold_everywhere(registry.function_pauses, 0)


class _Loading:
    def __init__(self, backup: files.Reader, log: KafkaLog, registry: Registry) -> None:
        self._backup = backup
        self._log = log
        self._registry = registry
        self._app = log.connection.app
        self._begun = RestoreBegun(FORMAT, backup.digest, log.partitions)
        former_prefix = group_prefix(backup.manifest.app)
        self._sources = [
            replace(start, group=group_prefix(self._app) + start.group.removeprefix(former_prefix))
            for start in backup.manifest.sources
        ]

    async def require_new_app(self) -> None:
        """Or one that holds an unfinished restore of this backup."""
        log = self._log
        places = [log.control.place, *(log.inbox(number).place for number in range(log.partitions))]
        ends = await until_answered(partial(log.ends.of_all, places))
        await until_answered(self._registry.catch_up)
        if any(ends.values()):
            self._require_own_restore()
        for start in self._sources:
            if await positions.of_source(log.connection, start.group):
                raise self._not_new(f"its group {start.group} has commits, and would skip records")

    def _require_own_restore(self) -> None:
        restore = self._registry.restore
        if restore.begun is None:
            raise self._not_new("its topics have records")
        if restore.begun != self._begun:
            part = "a part of " if restore.is_unfinished else ""
            raise self._not_new(f"it holds {part}another backup")
        if restore.finished is not None:
            raise StorageError(f"this backup has already been restored into {self._app}, completely")

    def _not_new(self, cause: str) -> StorageError:
        return StorageError(
            f"the app {self._app} is not new: {cause}. Restore under another OBELISK_APP_NAME, or first "
            f"delete this app's topics and the groups named {self._app}.…"
        )

    async def _append(self, content: ControlRecord) -> None:
        await until_answered(partial(self._log.control.append, json.encode(content)))
        await until_answered(self._registry.catch_up)

    async def begin(self) -> None:
        if self._registry.restore.begun is None:
            await self._append(self._begun)
        self._require_own_restore()  # Another command, or a node, may have been quicker.

    async def copy_control(self) -> None:
        for copied in islice(self._copies(), self._registry.restore.copied, None):
            await until_answered(partial(self._log.control.append, json.encode(copied)))
        await until_answered(self._registry.catch_up)

    def _copies(self) -> Iterator[Copied]:
        """One for each offset, so that the new app's own records come after every offset that a row names."""
        offset = 0
        for record in self._backup.control():
            yield from (Copied(FORMAT, left_out, 0, LEFT_OUT) for left_out in range(offset, record.offset))
            content, payload = _content(record), record.payload
            if isinstance(content, DeploymentStored):
                payload = json.encode(replace(content, partitions=self._log.partitions))
            yield Copied(FORMAT, record.offset, record.time_ms, Raw(payload))
            offset = record.offset + 1
        added: list[ControlRecord] = [
            *self._sources,
            FunctionPauseSet(FORMAT, None, paused=True, by_backup=True, by=actors.LOCAL),
        ]
        for at, content in enumerate(added, offset):
            yield Copied(FORMAT, at, self._log.clock.now_ms(), Raw(json.encode(content)))

    async def submit_unread(self, value_limit: int) -> None:
        """They keep their former topic and offset, and so their ids."""
        ingress = Ingress(self._log, self._log.outlet, self._registry, value_limit)
        taking, size = [], 0
        for incoming in self._backup.unread():
            read = read_submission if incoming.topic.endswith(".submissions") else read_fulfilment
            taking.append(ingress.take(read, incoming))
            size += len(incoming.value or b"")
            if len(taking) == _SENT_AT_ONCE or size >= _BYTES_AT_ONCE:
                await gather(*taking)
                taking, size = [], 0
        await gather(*taking)

    async def finish(self, secret: str) -> None:
        await Continuity(self._log, self._registry).protect()
        keys = tuple(seal(key, secret) for key in self._backup.frames(files.CALLBACK_KEYS))
        await self._append(RestoreFinished(FORMAT, keys))
