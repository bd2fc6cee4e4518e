"""Follows the control stream and writes to it, and loads the deployments that it holds."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

from msgspec import DecodeError, json, msgpack
from ulid import ULID

from tekhen.deployment.model import Deployment, Package, digest_of
from tekhen.deployment.verify import Options
from tekhen.formats.catalog import Function
from tekhen.formats.control_records import (
    AppendsHeld,
    ControlRecord,
    DeletionStep,
    DeploymentActivated,
    DeploymentDeletion,
    DeploymentEnqueued,
    DeploymentStored,
    FilePartStored,
    FormatRaised,
    FunctionPauseSet,
    SourceStarted,
)
from tekhen.formats.fold.code_choice import takes_over
from tekhen.formats.versions import FORMAT
from tekhen.log.streams import Log, Record
from tekhen.protocol import bounds
from tekhen.protocol.errors import StorageError
from tekhen.protocol.offers import Offer
from tekhen.protocol.retry import until_answered
from tekhen.registry.control_state import ConditionalChange, ControlState, DeploymentDeleted, KeptRecord
from tekhen.registry.files import Files
from tekhen.registry.restores import Restore, RestoreRecord
from tekhen.sandbox.linking.ahead import verify_and_link
from tekhen.store.cache import FoldCache
from tekhen.toml.mistakes import InvalidDeployment, Mistake

log = logging.getLogger(__name__)

_FILE_PART_BYTES = 512 << 10
_RECORDS = b"r"  # the accepted records other than file parts, each after its time, by offset
_RESTORE = b"s"

_decode = json.Decoder(ControlRecord).decode


async def _digests(files: dict[str, bytes]) -> dict[str, str]:
    return {
        path: await asyncio.to_thread(digest_of, content)
        if len(content) > _FILE_PART_BYTES
        else digest_of(content)
        for path, content in files.items()
    }


class Registry(ControlState):
    def __init__(self, folder: Path, log: Log, options: Options, *, is_restoring: bool = False) -> None:
        self._cache = FoldCache(folder, log.control)
        super().__init__(Files(self._cache.rocks))
        self.is_shared = log.is_shared
        self._partitions = log.partitions
        # What was verified once must keep loading, or the runs that started on it could not finish.
        self._options = options.lenient()
        self._is_reconfigured = False
        self._loaded: dict[str, Deployment] = {}
        self._loading: dict[str, asyncio.Future[Deployment]] = {}
        self._declined: set[tuple[str, str]] = set()  # deployment ids and component names
        self._changed = asyncio.Event()
        self._change_turn = asyncio.Lock()
        self.hold_offset: int | None = None  # of the request to hold appends that has not been ended
        restore = self._cache.rocks.get(_RESTORE)
        self.restore = Restore() if restore is None else msgpack.decode(restore, type=Restore)
        self._is_restoring = is_restoring
        self._is_in_use = False
        for key, kept in self._cache.rocks.scan(_RECORDS):
            self._accept(
                int.from_bytes(key[1:]), int.from_bytes(kept[:8]), json.decode(kept[8:], type=KeptRecord)
            )

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._keep_active_loaded())
            tasks.create_task(self._purge_freed_files())

    async def _purge_freed_files(self) -> None:
        """So little is written here that RocksDB would hardly ever free their space by itself."""
        rocks = self._cache.rocks
        while True:
            while (deleted := len(self.deleted)) == 0 or deleted <= rocks.purge_number:
                await self.wait_for_change()
            await self._cache.wait_until_confirmed()
            if self._cache.may_flush:
                self._cache.flush()
                await rocks.purge(deleted)

    async def _keep_active_loaded(self) -> None:
        await until_answered(self.catch_up)
        while True:
            while self.active_id is not None and self.active_id not in self._loaded:
                await self.active()
            await self.wait_for_change()

    async def _follow(self) -> None:
        async with aclosing(self._cache.unfolded()) as batches:
            async for records in batches:
                self._cache.commit([row for record in records if (row := self._fold(record))], records[-1])
                self._changed.set()

    def _fold(self, record: Record) -> tuple[bytes, bytes] | None:
        try:
            content = _decode(record.payload)
        except DecodeError as error:
            raise StorageError(
                f"offset {record.offset} of {self._cache.stream.name} cannot be read ({error}). "
                "It was written by a later version of Tekhen, or by something else"
            ) from error
        if isinstance(content, AppendsHeld):
            self.hold_offset = record.offset if content.held else None
            return None
        if isinstance(content, RestoreRecord):
            copied = self.restore.take(record.offset, content)
            if self._is_in_use:  # A node that was already running must not write to the empty inbox.
                self.restore.require_whole()
            self._cache.rocks.write([(_RESTORE, msgpack.encode(self.restore))])
            return None if copied is None else self._fold(copied)
        if isinstance(content, FilePartStored):
            self._files.write(content)
            return None
        if isinstance(content, DeploymentStored) and self.deleted and not self._files.are_whole(content):
            return None
        doomed = self.stored.get(content.deployment_id) if isinstance(content, DeploymentDeletion) else None
        if not self._accept(record.offset, record.time_ms, content):
            return None
        if doomed is not None and doomed.deployment_id in self.deleted:
            self._files.free_unused(doomed)
            self._loaded.pop(doomed.deployment_id, None)
        return _RECORDS + record.offset.to_bytes(8), record.time_ms.to_bytes(8) + record.payload

    async def catch_up(self) -> None:
        await self._cache.catch_up()
        if not self._is_restoring:
            self.restore.require_whole()
            self._is_in_use = True
        first = next(iter(self.stored.values()), None)
        if first is not None and first.partitions != self._partitions:
            raise StorageError(
                f"the inbox has {self._partitions} partitions but was created with {first.partitions}, so "
                "executions would be looked for in the wrong ones. Kafka cannot remove partitions: restore "
                "the topics from a backup, or start afresh under another OBELISK_APP_NAME"
            )

    async def wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def wait_for_record(self, control_offset: int) -> None:
        while self._cache.next_offset <= control_offset:
            await self.wait_for_change()

    async def active(self) -> Deployment | None:
        while self.active_id is not None:
            with suppress(DeploymentDeleted):  # Another is active by now.
                return await self.load(self.active_id)
        return None

    def loaded(self, deployment_id: str) -> Deployment | None:
        """None if it takes `load`."""
        return self._loaded.get(deployment_id)

    def require_loaded(self, deployment_id: str) -> Deployment:
        return self._loaded[deployment_id]

    @property
    def loaded_active(self) -> Deployment | None:
        """None also for a moment after an activation."""
        return self._loaded.get(self.active_id or "")

    def instance_limit(self, ffqn: str) -> int | None:
        """How many runs of a function the active deployment allows in one process at a time."""
        active = self.loaded_active
        return active.components[ffqn].instance_limit if active and ffqn in active.components else None

    def can_run(self, deployment_id: str, component_name: str) -> bool:
        """For a loaded deployment. The first refusal of each component is logged."""
        lacks = self._loaded[deployment_id].lacks.get(component_name)
        if lacks and (deployment_id, component_name) not in self._declined:
            self._declined.add((deployment_id, component_name))
            log.warning(
                "this node leaves %s of %s to other nodes until it has what it lacks:\n%s",
                component_name,
                deployment_id,
                "\n".join(lacks),
            )
        return not lacks

    def can_take(self, offer: Offer) -> bool:
        """Whether this node can run the code that the fold will choose. True if that is not loaded yet."""
        active_id = self.active_id or ""
        own, active = (self._function(each, offer.ffqn) for each in (offer.deployment_id, active_id))
        if active is not None and (own is None or takes_over(active, own)):
            return self.can_run(active_id, active.component_name)
        return own is None or self.can_run(offer.deployment_id, own.component_name)

    def _function(self, deployment_id: str, ffqn: str) -> Function | None:
        deployment = self._loaded.get(deployment_id)
        return None if deployment is None else deployment.functions.get(ffqn)

    async def load(self, deployment_id: str) -> Deployment:
        """Waits if this node has not yet read that far in the control stream."""
        while deployment_id not in self.stored:
            self.require_kept(deployment_id)
            await self.wait_for_change()
        while deployment_id not in self._loaded:
            self.take_as_loaded(deployment_id, await asyncio.shield(self._verification(deployment_id)))
        return self._loaded[deployment_id]

    def _verification(self, deployment_id: str) -> asyncio.Future[Deployment]:
        """One for all who wait, as every partition does at an activation."""

        def forget(ended: asyncio.Future[Deployment]) -> None:
            del self._loading[deployment_id]
            if not ended.cancelled():
                ended.exception()  # Or asyncio would log it, if nobody waits any more.

        if deployment_id not in self._loading:
            self._loading[deployment_id] = asyncio.get_running_loop().run_in_executor(
                None, verify_and_link, self.package(deployment_id), self._options
            )
            self._loading[deployment_id].add_done_callback(forget)
        return self._loading[deployment_id]

    def take_as_loaded(self, deployment_id: str, verified: Deployment) -> None:
        """Unless it is loaded already, or outdated. Logs its warnings."""
        self.require_kept(deployment_id)
        if deployment_id not in self._loaded and not self._is_outdated(verified):
            self._loaded[deployment_id] = verified
            for warning in verified.warnings:
                log.warning("%s: %s", deployment_id, warning)

    def remember(self, deployment_id: str, verified: Deployment) -> None:
        """Avoids a second verification."""
        if not self._is_outdated(verified):
            self._loaded[deployment_id] = verified

    def _is_outdated(self, verified: Deployment) -> bool:
        """A reload may have come while it was being verified."""
        return self._is_reconfigured and verified.policy is not self._options.policy

    async def reconfigure(self, options: Options) -> None:
        """The active deployment is verified at once, and others when needed. Raises InvalidDeployment."""
        options, loaded = options.lenient(), dict[str, Deployment]()
        while (active_id := self.active_id) is not None and active_id not in loaded:
            loaded = {active_id: await asyncio.to_thread(verify_and_link, self.package(active_id), options)}
        self._options, self._loaded, self._is_reconfigured = options, loaded, True
        self._declined.clear()

    def package(self, deployment_id: str) -> Package:
        self.require_kept(deployment_id)
        stored = self.stored[deployment_id]
        files = {path: self._files.read(digest) for path, digest in stored.file_digests.items()}
        return Package(self._files.read(stored.digest).decode(), files)

    def file(self, digest: str) -> bytes | None:
        return self._files.read(digest) if digest in self._files else None

    async def store(self, deployment: Deployment, description: str | None, *, by: str | None = None) -> str:
        """Returns the id under which this content is stored, now or from before."""
        while self.id_of(deployment.package) is None:
            await self.store_as(f"Dep_{ULID()}", deployment, description, only_new_content=True, by=by)
        deployment_id = self._ids_by_digest[deployment.package.digest]
        self.remember(deployment_id, deployment)
        return deployment_id

    async def store_as(
        self,
        deployment_id: str,
        deployment: Deployment,
        description: str | None,
        *,
        only_new_content: bool = False,
        by: str | None = None,
    ) -> None:
        """Raises InvalidDeployment if it is too large or may not be new. Another node may take the id."""
        package = deployment.package
        lacks_zone = any(cron.timezone != "UTC" and not cron.zone_rule for cron in deployment.crons)
        if deployment.mistakes_if_new and (lacks_zone or self.id_of(package) is None):
            raise InvalidDeployment(deployment.mistakes_if_new)
        digests = await _digests(package.files)
        stored = DeploymentStored(
            format=FORMAT,
            deployment_id=deployment_id,
            digest=package.digest,
            file_digests=digests,
            functions=tuple(deployment.functions.values()),
            partitions=self._partitions,
            description=description,
            crons=deployment.crons,
            only_new_content=only_new_content,
            by=by,
        )
        contents = (package.manifest.encode(), *package.files.values())
        for what, size, limit in (
            ("bytes", sum(map(len, contents)), bounds.DEPLOYMENT_BYTES),
            ("files", len(package.files), bounds.DEPLOYMENT_FILES),
            ("bytes of signatures and names", len(json.encode(stored)), bounds.CATALOG_BYTES),
        ):
            if size > limit:
                message = f"the deployment has {size} {what}, over the limit of {limit}"
                raise InvalidDeployment([Mistake("deployment.toml", None, None, message)])
        while True:
            deleted_before = len(self.deleted)
            for digest, content in zip((package.digest, *digests.values()), contents, strict=True):
                await self._store_file(digest, content)
            await self._append(stored)
            await self.catch_up()
            # A deletion in between may have freed one of its files.
            if deployment_id in self.stored or len(self.deleted) == deleted_before:
                return

    async def _store_file(self, digest: str, content: bytes) -> None:
        if digest not in self._files:
            for number, start in enumerate(range(0, len(content), _FILE_PART_BYTES)):
                await self._append(
                    FilePartStored(FORMAT, digest, number, content[start : start + _FILE_PART_BYTES])
                )

    async def activate(
        self, deployment_id: str, *, only_first_time: bool = False, by: str | None = None
    ) -> None:
        await self.catch_up()
        activation = DeploymentActivated(FORMAT, deployment_id, only_first_time, len(self.activations), by=by)
        self.require_kept(deployment_id)
        if not self._changes_nothing(activation):
            await self._append(activation)
            await self.catch_up()
            self.require_kept(deployment_id)
        elif self.enqueued_id is not None:
            await self.enqueue(deployment_id, by=by)

    async def enqueue(self, deployment_id: str, *, by: str | None = None) -> None:
        def enqueuing() -> DeploymentEnqueued:
            self.require_kept(deployment_id)
            return DeploymentEnqueued(FORMAT, deployment_id, self.switch_count, by=by)

        await self._append_until_accepted(enqueuing)

    async def begin_deletion(self, deployment_id: str, *, by: str | None = None) -> None:
        if self._may_begin_deletion(deployment_id):
            await self._append(
                DeploymentDeletion(FORMAT, deployment_id, secrets.token_hex(8), "begun", by=by)
            )
            await self.catch_up()

    async def end_deletion(self, deployment_id: str, attempt: str, *, is_used: bool) -> None:
        step: DeletionStep = "abandoned" if is_used else "done"
        await self._append(DeploymentDeletion(FORMAT, deployment_id, attempt, step))
        await self.catch_up()

    async def set_function_pause(self, ffqn: str | None, *, paused: bool, by: str | None = None) -> None:
        await self._append_until_accepted(
            lambda: FunctionPauseSet(FORMAT, ffqn, paused, follows=self.function_pauses.control_offset, by=by)
        )

    async def _append_until_accepted(self, change_for_now: Callable[[], ConditionalChange]) -> None:
        await self.catch_up()
        async with self._change_turn:  # Of those that are appended at once, only one would count.
            while True:
                change = change_for_now()
                await self._append(change)
                await self.catch_up()
                if change in self._accepted_changes:
                    return

    async def start_source(self, start: SourceStarted) -> None:
        """Only the first for its group counts."""
        await self._append(start)
        await self.catch_up()

    async def raise_format(self) -> None:
        """Call it before anything is appended to an inbox."""
        await self.catch_up()
        if 0 < self._newest_format < FORMAT:
            await self._append(FormatRaised(FORMAT))
            await self.catch_up()

    async def _append(self, content: ControlRecord) -> None:
        await self._cache.stream.append(json.encode(content))

    def close(self) -> None:
        self._cache.close()
