"""How far an app's consumer groups have read."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial

from aiokafka import TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError

from tekhen.cluster.commits import Offsets
from tekhen.cluster.sources import SourceTopic
from tekhen.formats.control_records import SourceMark, SourceStarted
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.aiokafka_private import Consumer
from tekhen.log.kafka.connection import Connection
from tekhen.protocol.errors import StorageError, Unavailable
from tekhen.protocol.retry import until_answered

logger = logging.getLogger(__name__)

INPUT_TOPICS = ("submissions", "fulfilments")

_ANSWER_WITHIN_S = 10.0


async def of_app(connection: Connection, source_groups: Iterable[str]) -> dict[str, Offsets]:
    """By group."""
    commits = {group: await of_source(connection, group) for group in list(source_groups)}
    group, topics = connection.processors_group, [*map(connection.topic, INPUT_TOPICS)]
    return commits | {group: await until_answered(partial(_commits, connection, group, topics))}


async def of_source(connection: Connection, group: str) -> Offsets:
    return await until_answered(partial(_commits, connection, group, [SourceTopic(connection, group).name]))


async def _commits(connection: Connection, group: str, topics: list[str]) -> Offsets:
    """A consumer that subscribes to nothing does not join its group."""
    try:
        async with (
            asyncio.timeout(_ANSWER_WITHIN_S),
            Consumer(**connection.options(), group_id=group, enable_auto_commit=False) as consumer,
        ):
            places = [
                TopicPartition(topic, number)
                for topic in topics
                for number in await consumer.existing_partitions(topic)
            ]
            return await consumer.commits_of(places) if places else {}
    except GroupAuthorizationFailedError:
        raise StorageError(
            f"this Kafka user lacks the ACL Describe on the group {group}. "
            "Grant those that `tekhen topics show` lists"
        ) from None
    except (TimeoutError, KafkaError):
        raise Unavailable(f"Kafka does not answer about the group {group}") from None


async def resumed(connection: Connection, start: SourceStarted, commits: Offsets) -> SourceStarted:
    """Where a source goes on in a new app. The oldest records tell that app if it has another topic."""
    topic = SourceTopic(connection, start.group)
    try:
        beginnings, ends = await until_answered(topic.bounds)
    except StorageError as error:  # It may have been a source long ago.
        logger.warning("The backup does not say how far %s has been read: %s", topic.name, error)
        return start
    oldest = (await until_answered(partial(topic.start_at, ends))).oldest_records
    first_offsets, read = {}, {}
    last_read: dict[int, SourceMark] = {}
    for number, beginning in beginnings.items():
        if (commit := commits.get(TopicPartition(topic.name, number))) is not None:
            first_offsets[number] = commit
        elif number in start.oldest_records:  # It still waits where it was told to start.
            first_offsets[number], oldest[number] = start.first_offsets[number], start.oldest_records[number]
            if start.by_backup:  # Those offsets may be of another copy of the topic.
                last_read |= {number: start.last_read[number]} if number in start.last_read else {}
                continue
        else:
            first_offsets[number] = min(start.first_offsets.get(number, 0), beginning)
        if first_offsets[number] <= ends[number]:
            read[number] = range(beginning, first_offsets[number])
    last_read |= await until_answered(partial(topic.last_records, read))
    return SourceStarted(FORMAT, start.group, first_offsets, oldest, by_backup=True, last_read=last_read)
