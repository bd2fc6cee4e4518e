"""Writes the backup of a cluster, whose nodes may be running."""

from collections.abc import AsyncIterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from aiokafka import TopicPartition
from msgspec import json
from msgspec.structs import replace

from tekhen.cluster.members import Members
from tekhen.cluster.peers import Peers
from tekhen.config.settings import Settings
from tekhen.deployment.verify import Options
from tekhen.formats.control_records import AppendsHeld
from tekhen.formats.versions import FORMAT
from tekhen.log.inspection import Holders, Inspector, Member
from tekhen.log.kafka.admin import administer
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.inspector import KafkaInspector
from tekhen.log.kafka.log import KafkaLog, open_kafka
from tekhen.node.continuity import Continuity
from tekhen.node.data_folder import new_backup
from tekhen.node.moving import files, positions
from tekhen.node.moving.cut import find_cut
from tekhen.node.moving.exporting import export
from tekhen.node.services import open_services
from tekhen.node.webhook_listeners import cluster_keys
from tekhen.protocol.errors import StorageError, Trimmed
from tekhen.protocol.public_records import Incoming
from tekhen.protocol.retry import until_answered
from tekhen.registry.registry import Registry

_RECORDS_AT_ONCE = 1000
_TRIES = 5


async def back_up_cluster(settings: Settings, secret: str, target: Path) -> int:
    """After a crash `target` is whole or absent. Returns the number of executions."""
    await _require_app(Connection(settings))
    for _ in range(_TRIES):
        with suppress(Trimmed):
            return await _back_up(settings, secret, target)
    raise StorageError(
        "the inbox is trimmed faster than the backup reads it. Raise maintenance.snapshots.spare_log, or "
        "min_log_size_bytes"
    )


async def _back_up(settings: Settings, secret: str, target: Path) -> int:
    as_it_is = replace(settings, kafka=replace(settings.kafka, create_topics=False, partitions=None))
    with new_backup(target) as folder, TemporaryDirectory(dir=folder) as scratch:
        async with open_services() as services:
            log = await services.enter_async_context(open_kafka(as_it_is))
            await services.start(log.serve())
            await _require_secret_of_nodes(log, secret)
            inspector = KafkaInspector(log.connection, Member(None, ()), _no_holders)
            services.push_async_callback(inspector.close)
            async with open_services() as following:
                registry = following.enter_context(
                    closing(Registry(Path(scratch, "control"), log, Options()))
                )
                await following.start(registry.serve())
                await until_answered(Continuity(log, registry).verify)
                # Before the cut, so that it has all that they cover. A record read again is recognised.
                commits = await positions.of_app(log.connection, registry.source_starts)
                control_end, *inbox_ends = await _cut(log)
                await until_answered(registry.catch_up)

            writer = files.Writer(folder)
            with writer.file(files.UNREAD) as frames:
                async for incoming in _unread(log, inspector, commits[log.connection.processors_group]):
                    frames.add_record(incoming)
            sources = [
                await positions.resumed(log.connection, start, commits.get(group, {}))
                for group, start in registry.source_starts.items()
            ]
            keys = cluster_keys(settings.app_name, secret, registry.restore)
            await export(log, control_end, inbox_ends, keys, writer, Path(scratch))
            writer.finish(settings.app_name, log.partitions, sources)
    return writer.executions


async def _require_app(connection: Connection) -> None:
    async with administer(connection) as admin:
        if not await admin.describe(["inbox", "control"]):
            raise StorageError(
                f"there is no app named {connection.app} on {', '.join(connection.brokers)}. "
                "Name it with OBELISK_APP_NAME or --app-config"
            )


async def _no_holders() -> dict[int, Holders]:
    return {}


async def _require_secret_of_nodes(log: KafkaLog, secret: str) -> None:
    """Nothing but a running node can tell. With a wrong one, the backup would void every callback URL."""
    members, peers = Members(log.connection), Peers(log.connection.app, secret, log.max_record_bytes)
    async with open_services() as services:
        services.push_async_callback(peers.close)
        await services.start(members.serve())
        await members.look()
        if refusing := await peers.refusing(members.urls):
            raise StorageError(
                f"the running nodes ({', '.join(refusing)}) do not accept this TEKHEN_CLUSTER_SECRET, or "
                "their clocks are over 5 minutes from this one. The backup needs the secret for callback URLs"
            )


async def _cut(log: KafkaLog) -> list[int]:
    """The end of `control`, then those of the inbox."""
    places = [log.control.place, *(log.inbox(number).place for number in range(log.partitions))]

    async def hold(held: bool) -> None:
        await until_answered(partial(log.control.append, json.encode(AppendsHeld(FORMAT, held))))

    ends = await find_cut(partial(until_answered, partial(log.ends.of_all, places)), hold)
    return [ends[place] for place in places]


async def _unread(
    log: KafkaLog, inspector: Inspector, commits: dict[TopicPartition, int]
) -> AsyncIterator[Incoming]:
    """A new app has topics of its own. These end after the cut, whose activities may have written them."""
    for topic in map(log.connection.topic, positions.INPUT_TOPICS):
        for number, (first, end) in enumerate(await until_answered(partial(inspector.spans, topic))):
            offset = max(first, commits.get(TopicPartition(topic, number), 0))
            while offset < end:
                page = await until_answered(partial(inspector.page, topic, number, offset, _RECORDS_AT_ONCE))
                for record in page.records:
                    yield Incoming(topic, number, record.offset, record.time_ms, record.value)
                offset = page.next_offset
