"""Creates an app's topics, and refuses those that would lose data."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tekhen.config.settings import Settings
from tekhen.log.kafka import topology
from tekhen.log.kafka.admin import Admin, ReplicasRefused, administer
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.topology import Fault, Found
from tekhen.protocol.errors import NotAllowed, StorageError

log = logging.getLogger(__name__)

_POLL_S = 0.05
_SEGMENT_MS = "segment.ms"


class Layout(NamedTuple):
    partitions: int
    max_record_bytes: int  # the inbox's max.message.bytes
    history_partitions: int
    has_snapshots: bool = False  # whether that topic was found fit for use


async def ensure(connection: Connection, settings: Settings) -> Layout:
    """Creates what is missing and checks all. Raises StorageError, or Unavailable if no broker answers."""
    async with administer(connection) as admin:
        essential = [name for name in topology.topics() if name != "snapshots"]
        found = await _survey(admin, essential)
        if settings.kafka.create_topics:
            found = await _create_missing(admin, settings, found, essential)
            if "processor" in settings.cluster.roles and not _faults(admin, settings, found, essential):
                await _enlarge(admin, "activities", found)
                with suppress(StorageError):  # Trimmed records then only keep their space for longer.
                    await _shorten_segments(admin, found["inbox"])
        _raise_for_faults(connection, _faults(admin, settings, found, essential))
        try:
            found["snapshots"] = await _ensure_snapshots(admin, settings)
        except NotAllowed as error:
            if "processor" in settings.cluster.roles:
                log.warning("No snapshots are taken, and the inbox is not trimmed, since %s", error)
    for warning in _warnings(admin, settings, found):
        log.warning("%s", warning)
    inbox = found["inbox"]
    max_record_bytes = int(inbox.settings["max.message.bytes"])
    return Layout(inbox.partitions, max_record_bytes, found["history"].partitions, "snapshots" in found)


async def ensure_snapshots(connection: Connection, settings: Settings) -> None:
    """As `ensure`, for the one topic that a cluster can run without. Raises NotAllowed if it has to."""
    async with administer(connection) as admin:
        await _ensure_snapshots(admin, settings)


async def _ensure_snapshots(admin: Admin, settings: Settings) -> Found:
    try:
        found = await admin.describe(["inbox", "snapshots"])
        if "snapshots" not in found and settings.kafka.create_topics:
            found |= await _create(admin, settings, ["snapshots"], found)
    except StorageError as error:
        raise NotAllowed(str(error)) from None
    if faults := [each for each in _faults(admin, settings, found) if each.topic == "snapshots"]:
        raise NotAllowed(" ".join(explain(admin.connection, fault) for fault in faults))
    return found["snapshots"]


async def restore_activities(connection: Connection, settings: Settings) -> None:
    """Creates the `activities` topic again if it is missing. Raises as `ensure` does."""
    async with administer(connection) as admin:
        found = await admin.describe(["inbox", "activities"])
        if not settings.kafka.create_topics:
            _raise_for_faults(connection, [] if "activities" in found else [_missing("activities")])
        elif "inbox" in found:
            if "activities" not in found:
                found |= await _create(admin, settings, ["activities"], found)
            # A broker with auto-creation may have been quicker, and made it with one partition.
            await _enlarge(admin, "activities", found)


async def check(connection: Connection, settings: Settings) -> list[Fault]:
    """Changes nothing."""
    async with administer(connection) as admin:
        return _faults(admin, settings, await _survey(admin))


async def apply(connection: Connection, settings: Settings, report: Callable[[str], None]) -> list[Fault]:
    """Corrects what it can without removing anything, reporting each change. Returns the faults left."""
    async with administer(connection) as admin:
        before = await _survey(admin)
        found = await _create_missing(admin, settings, before)
        for name, actual in found.items():
            topic = connection.topic(name)
            if name not in before:
                report(f"Created {topic}.")
            if remedy := _remedy(admin, settings, name, actual):
                await admin.replace_overrides(name, actual.overrides | remedy)
                await wait_for(admin, name, lambda now, name=name: not _remedy(admin, settings, name, now))
                report(f"Set {_assignments(remedy)} on {topic}.")
            # Only the operator can confirm that the inbox still has the count it was created with.
            count = found["inbox"].partitions
            must_match = not topology.topics()[name].any_count and settings.kafka.partitions == count
            if (must_match or name == "activities") and await _enlarge(admin, name, found):
                report(f"Enlarged {topic} to {count} partitions.")
        inbox = await wait_for(admin, "inbox", lambda now: not _remedy(admin, settings, "inbox", now))
        if changed := await _shorten_segments(admin, inbox):
            report(f"Set {_assignments(changed)} on {connection.topic('inbox')}.")
        for warning in _warnings(admin, settings, {name: found[name] for name in found.keys() - before}):
            report(f"Warning: {warning}.")
        return _faults(admin, settings, await admin.describe(topology.topics()))


def explain(connection: Connection, fault: Fault) -> str:
    fix = f". Set {_assignments(fault.remedy)}, as `tekhen topics apply` does" if fault.remedy else ""
    return f"{connection.topic(fault.topic)} {fault.message}{fix}."


async def _survey(admin: Admin, names: Sequence[str] = ()) -> dict[str, Found]:
    """The topics that exist. Raises StorageError if one that held history is gone."""
    found = await admin.describe(names or topology.topics())
    for lost, kept in (
        ("inbox", "control"),
        ("control", "inbox"),
        ("inbox", "history"),
        ("control", "history"),
    ):
        if lost not in found and kept in found and await admin.has_records(kept, found[kept].partitions):
            # Since the first look, another node may have created both and begun to write.
            found = await admin.describe(names or topology.topics())
            if lost not in found:
                raise StorageError(
                    f"the topic {admin.connection.topic(lost)} is missing while"
                    f" {admin.connection.topic(kept)} has records, so history has been lost. Restore the"
                    " topic from a backup, or start afresh under another OBELISK_APP_NAME"
                )
    return found


async def _create_missing(
    admin: Admin, settings: Settings, found: dict[str, Found], wanted: Sequence[str] = ()
) -> dict[str, Found]:
    wanted = wanted or list(topology.topics())
    # The inbox comes first and alone: if nodes that disagree on the count race, its winner decides for all.
    for names in (["inbox"], wanted):
        if missing := [name for name in names if name not in found]:
            found = found | await _create(admin, settings, missing, found)
    return {name: found[name] for name in wanted}


async def _create(
    admin: Admin, settings: Settings, names: list[str], found: Mapping[str, Found]
) -> dict[str, Found]:
    if "inbox" in found:
        count = found["inbox"].partitions
    else:
        private = [found[name].partitions for name in ("activities", "snapshots") if name in found]
        count = settings.kafka.partitions or max(private, default=topology.DEFAULT_PARTITIONS)
    choices = topology.replica_choices(settings, admin.live_brokers, redpanda=admin.is_redpanda)
    for replicas in choices:
        wanted = {
            name: (
                topic.partitions or count,
                topology.creation_settings(topic, settings, replicas, redpanda=admin.is_redpanda),
            )
            for name, topic in topology.topics().items()
            if name in names
        }
        try:
            await admin.create(wanted, replicas)
            break
        except ReplicasRefused:
            if replicas == choices[-1]:
                raise
    return {name: await wait_for(admin, name, lambda now: now.has_leaders) for name in names}


async def _enlarge(admin: Admin, name: str, found: Mapping[str, Found]) -> bool:
    """Gives the topic as many partitions as the inbox. Returns whether it had fewer."""
    count = found["inbox"].partitions
    if topology.topics()[name].partitions or found[name].partitions >= count:
        return False
    await admin.enlarge(name, count)
    await wait_for(admin, name, lambda now: now.partitions >= count and now.has_leaders)
    return True


async def _shorten_segments(admin: Admin, inbox: Found) -> dict[str, str]:
    """Of an inbox from 0.1.0, which has the broker's segment.ms. Returns what it has set."""
    wanted = topology.topics()["inbox"].initial[_SEGMENT_MS]
    if _SEGMENT_MS in inbox.overrides or int(inbox.settings.get(_SEGMENT_MS, wanted)) <= int(wanted):
        return {}
    await admin.replace_overrides("inbox", inbox.overrides | {_SEGMENT_MS: wanted})
    await wait_for(admin, "inbox", lambda now: _SEGMENT_MS in now.overrides)
    return {_SEGMENT_MS: wanted}


async def wait_for(admin: Admin, name: str, is_done: Callable[..., bool]) -> Found:
    """Brokers learn of a change a little after it is acknowledged. `administer` bounds the wait."""
    while True:
        found = (await admin.describe([name])).get(name)
        if found and is_done(found):
            return found
        await asyncio.sleep(_POLL_S)


def _faults(
    admin: Admin, settings: Settings, found: Mapping[str, Found], names: Sequence[str] = ()
) -> list[Fault]:
    missing = [_missing(name) for name in names or topology.topics() if name not in found]
    return missing + topology.faults(found, settings, redpanda=admin.is_redpanda)


def _warnings(admin: Admin, settings: Settings, found: Mapping[str, Found]) -> list[str]:
    # A cluster that is still forming knows of fewer brokers than its operator does.
    brokers = max(admin.live_brokers, len(set(admin.connection.brokers)))
    if brokers == 1 or settings.kafka.replication_factor == 1:
        return []
    odd_only = ", of which Redpanda takes only an odd number" if admin.is_redpanda else ""
    return [
        f"{admin.connection.topic(name)} has one replica on a cluster of {brokers} brokers, so losing one"
        f" disk loses history. Give it more replicas{odd_only}, or set kafka.replication_factor = 1"
        for name, topic in topology.topics().items()
        if topic.durability == "required" and name in found and found[name].replicas == 1
    ]


def _missing(name: str) -> Fault:
    return Fault(name, "does not exist. Create it with `tekhen topics apply`")


def _remedy(admin: Admin, settings: Settings, name: str, actual: Found) -> dict[str, str]:
    faults = topology.faults({name: actual}, settings, redpanda=admin.is_redpanda)
    return {key: value for fault in faults for key, value in fault.remedy.items()}


def _assignments(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def _raise_for_faults(connection: Connection, faults: list[Fault]) -> None:
    if faults:
        lines = "".join(f"\n  {explain(connection, fault)}" for fault in faults)
        raise StorageError(f"the topics of {connection.app} are not safe to run on:{lines}")
