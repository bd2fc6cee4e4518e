"""An execution's status, the responses to its join sets, and its logs."""

from typing import Literal, NotRequired, TypedDict

from tekhen.api.shapes.values import (
    Actor,
    Base64,
    ComponentType,
    DelayId,
    Done,
    ErrResult,
    ExecutionId,
    OkResult,
    Result,
    Time,
    TypedResult,
)
from tekhen.formats.values import FailureKind, LogLevel, Stream


class Lock(TypedDict):
    executor_id: str
    run_id: str


class PendingAt(TypedDict):
    scheduled_at: Time
    last_lock: Lock | None


class LockedBy(TypedDict):
    locked_by: Lock | None
    lock_expires_at: Time


class BlockedBy(TypedDict):
    join_set_id: str
    lock_expires_at: Time
    closing: bool


class PendingAtState(PendingAt):
    status: Literal["pending_at"]


class LockedState(LockedBy):
    status: Literal["locked"]


class BlockedState(BlockedBy):
    status: Literal["blocked_by_join_set"]


class HeldState(TypedDict):
    """Has one more key, for the state underneath."""

    status: Literal["paused", "cancelling"]
    error: NotRequired[str]  # the failure that has paused it
    PendingAt: NotRequired[PendingAt]
    Locked: NotRequired[LockedBy]
    BlockedByJoinSet: NotRequired[BlockedBy]


class KindOfFailure(TypedDict):
    execution_failure: FailureKind


class KindOfError(TypedDict):
    err: Literal["error"] | KindOfFailure


class FinishedState(TypedDict):
    status: Literal["finished"]
    version: int
    finished_at: Time
    result_kind: Literal["ok"] | KindOfError


PendingState = PendingAtState | LockedState | BlockedState | HeldState | FinishedState


class RetryOrigin(TypedDict):
    """Only in the tree of a retry."""

    retry_of: NotRequired[ExecutionId]
    known_as: NotRequired[ExecutionId]  # the id that its code sees
    kept: NotRequired[bool]  # It did not run: it has the result of `retry_of`.


class WaitingFor(TypedDict):
    """The limit that keeps a pending execution from starting."""

    limit: Literal["order", "concurrency", "rate", "parent"]  # the last for a child of a retry that waits
    group: NotRequired[str]
    ahead: NotRequired[int]  # in its queue; only in the status of one execution


class ExecutionStatus(RetryOrigin):
    execution_id: ExecutionId
    ffqn: str
    pending_state: PendingState
    created_at: Time
    first_scheduled_at: Time
    component_digest: str
    component_type: ComponentType
    deployment_id: str
    retried_as: NotRequired[ExecutionId]
    continued_from: NotRequired[ExecutionId]
    continued_as: NotRequired[ExecutionId]  # It then shows as finished ok, and has no result of its own.
    last_run: NotRequired[ExecutionId]  # for a follower: the later run that the rest describes
    received_messages: NotRequired[bool]  # so some may be waiting
    waiting_for: NotRequired[WaitingFor]
    cursor: NotRequired[str]  # in a list that names its `order`


class WaitingMessage(TypedDict):
    cursor: int
    stub: str
    result: OkResult | ErrResult
    message_id: str | None
    sent_at: Time
    by: Actor | None


class FinishedStatus(TypedDict):
    created_at: Time
    scheduled_at: Time
    finished_at: Time
    value: Result


class ChildExecutionFinished(TypedDict):
    type: Literal["child_execution_finished"]
    child_execution_id: ExecutionId
    finished_version: int
    result: TypedResult


class DelayCancelled(TypedDict):
    Err: None


class DelayEnded(TypedDict):
    type: Literal["delay_finished"]
    delay_id: DelayId
    result: Done | DelayCancelled


class AddressedResponse(TypedDict):
    join_set_id: str
    event: ChildExecutionFinished | DelayEnded


class DatedResponse(TypedDict):
    created_at: Time
    event: AddressedResponse


class Response(TypedDict):
    """A child or delay of one of a workflow's join sets has finished."""

    cursor: int
    event: DatedResponse


class LogPlace(TypedDict):
    cursor: str
    run_id: str
    execution_id: ExecutionId
    created_at: Time


class LogMessage(LogPlace):
    type: Literal["log"]
    level: LogLevel
    message: str


class LogOutput(LogPlace):
    """Output of an exec activity."""

    type: Literal["stream"]
    stream_type: Stream
    payload: Base64


Log = LogMessage | LogOutput
