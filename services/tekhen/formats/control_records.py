"""The records of the control stream, which every node reads in full. They are a stored format."""

from typing import Literal

from msgspec import Raw, Struct

from tekhen.formats.catalog import Cron, Function
from tekhen.formats.versions import Format


class _Record(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    format: Format


class _Attributed(_Record, frozen=True, kw_only=True):
    by: str | None = None  # as in `actors`


class FilePartStored(_Record, frozen=True, tag="file_part"):
    """Files are cut into parts, since brokers bound the size of a record."""

    digest: str
    number: int
    content: bytes


class DeploymentStored(_Attributed, frozen=True, tag="deployment"):
    """Follows all parts of its files. It is ignored if its id is taken, or a deletion has freed a file."""

    deployment_id: str
    digest: str  # of the manifest, which is stored as a file
    file_digests: dict[str, str]  # by path
    functions: tuple[Function, ...]
    partitions: int  # of the inbox. Kafka itself forgets how many a topic started with.
    description: str | None = None
    crons: tuple[Cron, ...] = ()
    only_new_content: bool = True  # Ignored too if a deployment with this digest is stored.


class DeploymentActivated(_Attributed, frozen=True, tag="activation"):
    deployment_id: str
    only_first_time: bool = False  # Ignored if a deployment with its digest has been active before.
    # How many activations its writer knew. It is ignored after one whose writer knew more, as it is late.
    follows: int | None = None


class DeploymentEnqueued(_Attributed, frozen=True, tag="enqueued"):
    """For the next start without a deployment of its own. Naming the active one clears the queue."""

    deployment_id: str
    # How many activations and enqueuings its writer knew. It is ignored after any other, as it may be late.
    follows: int | None = None


DeletionStep = Literal["begun", "abandoned", "done"]


class DeploymentDeletion(_Attributed, frozen=True, tag="deployment_deletion"):
    """Only an inactive deployment's can begin. Activating or enqueuing the deployment abandons it."""

    deployment_id: str
    attempt: str  # unique to one beginning, so that a late copy of any step is ignored
    step: DeletionStep


class FunctionPauseSet(_Attributed, frozen=True, tag="function_pause"):
    ffqn: str | None  # None for all functions, those of later deployments too
    paused: bool
    by_backup: bool = False
    # The offset of the last pause that its writer knew. It is ignored after any other, as it may be late.
    follows: int | None = None


class SourceMark(Struct, frozen=True, forbid_unknown_fields=True):
    """A record of a source topic."""

    offset: int
    time_ms: int
    digest: str  # SHA-256 of its value


class SourceStarted(_Record, frozen=True, tag="source"):
    """Where a source began. The first counts, and unlike a commit never expires."""

    group: str
    first_offsets: dict[int, int]  # by partition
    # The offset and time of each partition's oldest record then, which a recreated topic does not have.
    oldest_records: dict[int, tuple[int, int]] = {}
    by_backup: bool = False  # A former app has read what lies before, so the source's `start` does not count.
    last_read: dict[int, SourceMark] = {}  # by that app. In a copy of the topic, reading begins after it.


class InboxBegun(_Record, frozen=True, tag="inbox"):
    """Tells these partitions of the inbox from any that replace them. For each, the first counts."""

    first_record_ms: dict[int, int]  # the append time of offset 0, by partition


class FormatRaised(_Record, frozen=True, tag="format"):
    """Stops a server of an earlier format before it writes, since every server reads this stream first."""


class AppendsHeld(_Record, frozen=True, tag="hold"):
    """Asks the running nodes to put off their appends to the inbox for a moment, or to go on."""

    held: bool


class RestoreBegun(_Record, frozen=True, tag="restore_begun"):
    """Counts only at offset 0. From there until `RestoreFinished`, no node runs."""

    backup_digest: str
    partitions: int


class Copied(_Record, frozen=True, tag="copied"):
    """A record of the app that was backed up. It keeps its offset, which rows name, and its time."""

    offset: int  # It is ignored unless this is the next.
    time_ms: int
    record: Raw  # null for one that concerned only that app's topics


class RestoreFinished(_Record, frozen=True, tag="restore_finished"):
    sealed_callback_keys: tuple[bytes, ...] = ()  # of the former apps


ControlRecord = (
    FormatRaised
    | AppendsHeld
    | RestoreBegun
    | Copied
    | RestoreFinished
    | InboxBegun
    | SourceStarted
    | FilePartStored
    | DeploymentStored
    | DeploymentActivated
    | DeploymentEnqueued
    | DeploymentDeletion
    | FunctionPauseSet
)
