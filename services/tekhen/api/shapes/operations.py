"""What the REST API shows of the cluster, its streams and its stored state."""

from typing import Literal, TypedDict

from tekhen.api.shapes.records import DeadLetterRecord
from tekhen.api.shapes.values import Base64, ExecutionId, Time


class ClusterNode(TypedDict):
    url: str | None
    roles: list[str]
    partitions: list[int]
    standby_partitions: list[int]
    is_this_node: bool


class Standby(TypedDict):
    url: str
    caught_up: bool


class ClusterPartition(TypedDict):
    """`folded` and `lag` are null while no owner answers, and `end` and `lag` while the log does not."""

    number: int
    owner: str | None
    standbys: list[Standby]
    folded: int | None
    end: int | None
    lag: int | None
    in_charge: bool


class Cluster(TypedDict):
    log: Literal["embedded", "kafka"]
    app: str
    nodes: list[ClusterNode]
    partitions: list[ClusterPartition]


class LetterMark(TypedDict):
    """`redriven_at` is when a redrive of it was first accepted."""

    dismissed: bool
    redriven_at: Time | None


class LetterMarks(TypedDict):
    """A letter also counts as dismissed if it was published before `dismissed_before`."""

    dismissed_before: Time | None
    by_id: dict[str, LetterMark]


class LetterPosition(TypedDict):
    """In the topic `dead-letters`."""

    partition: int
    offset: int


class DeadLetter(DeadLetterRecord, LetterMark):
    id: str
    position: LetterPosition
    created_at: Time


class Redrive(TypedDict):
    """`repeated`: it had taken effect before."""

    outcome: Literal["accepted", "repeated", "refused"]
    execution_id: ExecutionId | None
    reason: str | None


class StreamPartition(TypedDict):
    """It holds the offsets from `first` and below `end`. With `since`, `first` is the first from then on."""

    number: int
    first: int
    end: int


class Stream(TypedDict):
    log: Literal["embedded", "kafka"]
    partitions: list[StreamPartition]


class StreamRecord(TypedDict):
    offset: int
    time_ms: int
    key: Base64 | None
    value: Base64 | None


class StreamPage(TypedDict):
    records: list[StreamRecord]
    next_offset: int


class StateRow(TypedDict):
    key: Base64
    value: Base64


class StatePage(TypedDict):
    """Rows in key order, as they were after `folded` records. `next` is the hex key to go on from."""

    folded: int
    rows: list[StateRow]
    next: str | None
