"""Every deployment and activation: the fold of the control stream."""

import asyncio
import dataclasses
import logging
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, json
from ulid import ULID

from tekhen.core.control import (
    ControlRecord,
    DeploymentActivated,
    DeploymentStored,
    FilePartStored,
    SourceStarted,
)
from tekhen.deployment.model import Deployment, Package, digest_of
from tekhen.deployment.verify import Options, verify
from tekhen.log.protocol import Log, Record, StorageError
from tekhen.log.retry import until_answered
from tekhen.store.cache import FoldCache

log = logging.getLogger(__name__)

_FILE_PART_BYTES = 512 << 10
_FILE_PARTS = b"f"
_RECORDS = b"r"  # the accepted records other than file parts, by offset

_Kept = SourceStarted | DeploymentStored | DeploymentActivated
_decode = json.Decoder(ControlRecord).decode


class Activation(NamedTuple):
    control_offset: int
    stored: DeploymentStored


class Registry:
    def __init__(self, folder: Path, log: Log, options: Options) -> None:
        self.activations: list[Activation] = []
        self._cache = FoldCache(folder, log.control)
        self._partitions = log.partitions
        # What was verified once must keep loading, or the runs that started on it would be stranded.
        self._options = dataclasses.replace(
            options,
            max_file_bytes=2**63,
            suppress_type_checking_errors=True,
            is_stored=True,
        )
        self._stored: dict[str, DeploymentStored] = {}
        self._ids_by_digest: dict[str, str] = {}
        self._loaded: dict[str, Deployment] = {}
        self.source_starts: dict[str, dict[int, int]] = {}
        self._changed = asyncio.Event()
        for key, payload in self._cache.rocks.scan(_RECORDS):
            self._accept(int.from_bytes(key[1:]), json.decode(payload, type=_Kept))

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._keep_active_loaded())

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
        if isinstance(content, FilePartStored):
            return _FILE_PARTS + content.digest.encode() + content.number.to_bytes(4), content.content
        accepted = self._accept(record.offset, content)
        return (_RECORDS + record.offset.to_bytes(8), record.payload) if accepted else None

    def _accept(self, offset: int, content: _Kept) -> bool:
        if isinstance(content, SourceStarted):
            return (
                self.source_starts.setdefault(content.group, content.first_offsets) is content.first_offsets
            )
        if isinstance(content, DeploymentStored):
            if content.digest in self._ids_by_digest:
                return False
            self._stored[content.deployment_id] = content
            self._ids_by_digest[content.digest] = content.deployment_id
            return True
        if content.deployment_id == self.active_id or (
            content.only_first_time and self.has_been_active(content.deployment_id)
        ):
            return False
        self.activations.append(Activation(offset, self._stored[content.deployment_id]))
        return True

    async def catch_up(self) -> None:
        await self._cache.catch_up()
        first = next(iter(self._stored.values()), None)
        if first is not None and first.partitions != self._partitions:
            raise StorageError(
                f"the inbox has {self._partitions} partitions but was created with {first.partitions}, so "
                "executions would be looked for in the wrong ones. Kafka cannot remove partitions: restore "
                "the topics from a backup, or start afresh under another OBELISK_APP_NAME"
            )

    async def wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    @property
    def active_id(self) -> str | None:
        return self.activations[-1].stored.deployment_id if self.activations else None

    def has_been_active(self, deployment_id: str) -> bool:
        return any(activation.stored.deployment_id == deployment_id for activation in self.activations)

    def id_of(self, package: Package) -> str | None:
        return self._ids_by_digest.get(package.digest)

    async def active(self) -> Deployment | None:
        return None if self.active_id is None else await self.load(self.active_id)

    @property
    def loaded_active(self) -> Deployment | None:
        """None also for a moment after an activation."""
        return self._loaded.get(self.active_id or "")

    def instance_limit(self, ffqn: str) -> int | None:
        """How many runs of a function the active deployment allows in one process at a time."""
        active = self.loaded_active
        return active.components[ffqn].instance_limit if active and ffqn in active.components else None

    async def load(self, deployment_id: str) -> Deployment:
        """Waits if this node has not yet read that far in the control stream."""
        while deployment_id not in self._stored:
            await self.wait_for_change()
        if deployment_id not in self._loaded:
            deployment = await asyncio.to_thread(verify, self.package(deployment_id), self._options)
            if self._loaded.setdefault(deployment_id, deployment) is deployment:
                for warning in deployment.warnings:
                    log.warning("%s: %s", deployment_id, warning)
        return self._loaded[deployment_id]

    def remember(self, deployment_id: str, verified: Deployment) -> None:
        """Spares a second verification."""
        self._loaded[deployment_id] = verified

    def package(self, deployment_id: str) -> Package:
        stored = self._stored[deployment_id]
        files = {path: self._file(digest) for path, digest in stored.file_digests.items()}
        return Package(self._file(stored.digest).decode(), files)

    def _file(self, digest: str) -> bytes:
        return b"".join(part for _, part in self._cache.rocks.scan(_FILE_PARTS + digest.encode()))

    async def store(self, deployment: Deployment, description: str | None) -> str:
        """Returns the id under which this content is stored, now or from before."""
        package = deployment.package
        if self.id_of(package) is None:
            for content in (package.manifest.encode(), *package.files.values()):
                await self._store_file(content)
            stored = DeploymentStored(
                format=1,
                deployment_id=f"Dep_{ULID()}",
                digest=package.digest,
                file_digests={path: digest_of(content) for path, content in package.files.items()},
                functions=tuple(deployment.functions.values()),
                partitions=self._partitions,
                description=description,
                crons=deployment.crons,
            )
            await self._append(stored)
            await self.catch_up()
        deployment_id = self._ids_by_digest[package.digest]
        self.remember(deployment_id, deployment)
        return deployment_id

    async def _store_file(self, content: bytes) -> None:
        digest = digest_of(content)
        if self._file(digest) != content:
            for number, start in enumerate(range(0, len(content), _FILE_PART_BYTES)):
                await self._append(
                    FilePartStored(1, digest, number, content[start : start + _FILE_PART_BYTES])
                )

    async def activate(self, deployment_id: str, *, only_first_time: bool = False) -> None:
        if deployment_id != self.active_id and not (only_first_time and self.has_been_active(deployment_id)):
            await self._append(DeploymentActivated(1, deployment_id, only_first_time))
            await self.catch_up()

    async def start_source(self, group: str, first_offsets: dict[int, int]) -> dict[int, int]:
        """Returns the offsets that count, which are these only the first time."""
        if group not in self.source_starts:
            await self._append(SourceStarted(1, group, first_offsets))
            await self.catch_up()
        return self.source_starts[group]

    async def _append(self, content: ControlRecord) -> None:
        await self._cache.stream.append(json.encode(content))

    def close(self) -> None:
        self._cache.close()
