"""Makes sure that `inbox` and `control` are the topics that an app began with, even on an empty data folder.

Each checks the other. A control record has the append time of each inbox partition's first record.
Until it does, that partition's first activation must be one that `control` holds.
A partition that was trimmed, or restored from a backup, has a snapshot instead, which names both.
"""

import asyncio
import logging
from contextlib import suppress

from aiokafka.errors import TopicAuthorizationFailedError
from msgspec import json

from tekhen.formats.control_records import InboxBegun
from tekhen.formats.events import FollowUp, Seeded
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.beginnings import Beginning, read_beginnings
from tekhen.log.kafka.log import KafkaLog
from tekhen.log.kafka.reading import lost_records
from tekhen.log.kafka.sending import Outgoing, Sender
from tekhen.protocol.errors import NotAllowed, StorageError, Unavailable
from tekhen.protocol.retry import until_answered
from tekhen.registry.registry import Registry
from tekhen.store import snapshots

logger = logging.getLogger(__name__)

_LOOK_EVERY_S = 2.0


class Continuity:
    def __init__(self, log: KafkaLog, registry: Registry) -> None:
        self._log = log
        self._registry = registry
        self._inboxes = [log.inbox(number).place for number in range(log.partitions)]
        self._may_record = True
        self._verified_firsts: dict[int, int] = {}
        self._turn = asyncio.Lock()
        self._rounds_begun = self._last_round_done = 0

    async def verify(self) -> dict[int, int]:
        """Writes nothing. Returns the first records' times that `control` lacks, or raises StorageError."""
        # Each is read before what it follows from, since other nodes go on writing.
        has_run = await self._log.has_history()
        await self._registry.catch_up()
        recorded = dict(self._registry.inbox_began_ms)
        unrecorded = set(range(self._log.partitions)) - recorded.keys()
        spans = await self._log.ends.spans(self._inboxes)
        trimmed = {place.partition: span.first for place, span in spans.items() if span.first}
        ends = {place: span.end for place, span in spans.items() if not span.first}
        beginnings = await read_beginnings(self._log.connection, ends, unrecorded)
        await self._registry.catch_up()

        seeded = {number: 0 for number, each in beginnings.items() if isinstance(each.event, Seeded)}
        for number, first in sorted((trimmed | seeded).items()):
            if self._verified_firsts.get(number) != first:
                await self._verify_snapshot(number)
                self._verified_firsts[number] = first
        for number, time_ms in sorted(recorded.items()):
            if number in trimmed:
                continue
            if number not in beginnings:
                raise self._replaced("inbox", f"its partition {number} had records and is empty")
            if beginnings[number].time_ms != time_ms:
                raise self._replaced("inbox", f"its partition {number} begins with another record")
        new = {number: beginnings[number] for number in sorted(unrecorded & beginnings.keys())}
        for number, beginning in new.items():
            if number not in seeded:
                self._verify_unrecorded(number, beginning)
        for name, content in (("inbox", beginnings or trimmed), ("control", self._registry.activations)):
            if has_run and not content:
                raise self._replaced(name, "it has nothing of the executions in the topic history")
        return {number: beginning.time_ms for number, beginning in new.items()}

    def _verify_unrecorded(self, number: int, beginning: Beginning) -> None:
        if isinstance(beginning.event, FollowUp):
            raise self._replaced("inbox", f"its partition {number} begins in the middle of an execution")
        if first := beginning.activated:
            self._verify_activation(first.control_offset, first.deployment_id)

    def _verify_activation(self, control_offset: int, deployment_id: str) -> None:
        known = {(each.control_offset, each.stored.deployment_id) for each in self._registry.activations}
        if (control_offset, deployment_id) not in known:
            raise self._replaced(
                "control", f"it lacks the activation of {deployment_id}, which the inbox has"
            )

    async def _verify_snapshot(self, number: int) -> None:
        source = self._log.snapshots(number)
        try:
            span = await source.span()
            async for found in snapshots.newest_first(source):
                if found.manifest.activation:
                    await self._registry.catch_up()
                    self._verify_activation(*found.manifest.activation)
                return
        except NotAllowed as error:
            logger.warning("This node cannot tell a trimmed inbox from a truncated one, since %s", error)
            return
        if await source.span() != span:
            raise Unavailable("the snapshots changed while they were read")
        raise lost_records([self._inboxes[number]], f"and no snapshot in {source.name} stands in for them")

    def _replaced(self, name: str, cause: str) -> StorageError:
        return StorageError(
            f"the topic {self._log.connection.topic(name)} was truncated or recreated: {cause}. Restore it,"
            " with its offsets and append times. Or give up every execution and idempotency key, and start"
            " afresh under another OBELISK_APP_NAME with empty data folders"
        )

    async def protect(self) -> None:
        """Verifies, and records what `control` lacks. Those who call meanwhile share the next round."""
        outdated = self._rounds_begun
        async with self._turn:
            if self._last_round_done <= outdated:
                self._rounds_begun += 1
                await until_answered(self._verify_and_record)
                self._last_round_done = self._rounds_begun

    async def _verify_and_record(self) -> None:
        began_ms = await self.verify()
        if not (began_ms and self._may_record):
            return
        # A producer of its own, since a refusal fails all that a producer has under way.
        sender = Sender(self._log.connection, self._log.max_record_bytes)
        try:
            record = Outgoing(json.encode(InboxBegun(FORMAT, began_ms)), partition=0)
            await sender.send(self._log.control.place.topic, [record])
        except StorageError as error:
            if not isinstance(error.__cause__, TopicAuthorizationFailedError):
                raise
            self._may_record = False
            logger.info("This node may not write to control, so a gateway has to record how the inbox begins")
        finally:
            await sender.close()

    async def serve(self) -> None:
        """Notices first records that other nodes wrote, without fetching those that have not changed."""
        seen = None
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            with suppress(Unavailable):
                if (now := await self._log.ends.oldest(self._inboxes)) != seen:
                    await self.protect()
                    seen = now
