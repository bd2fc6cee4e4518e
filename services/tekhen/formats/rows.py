"""The mutable rows of a partition's state. None grows with its execution's history."""

from typing import Literal, NamedTuple

from msgspec import Struct

from tekhen.formats.catalog import FunctionKind
from tekhen.formats.events import Cut, Verdict
from tekhen.formats.history import RetryStart
from tekhen.formats.limiters import Admission, GateKind, Place
from tekhen.formats.outputs import Delivery, OutputTopic
from tekhen.formats.values import Arm, FailureKind, LogLevel, Run, Stream
from tekhen.formats.versions import Format
from tekhen.formats.wit.signature import Signature

Phase = Literal["pending", "locked", "blocked", "finished"]
Outcome = Literal["ok", "err"] | FailureKind


class StatusVersion(NamedTuple):
    """Differs whenever the status that followers see does."""

    revision: int
    waits_for: GateKind | Literal["parent"] | None  # This changes without a new revision.


class Closing(Struct, array_like=True):
    """How far the close of one join set has come."""

    join_set: str
    # The newest child and delay not yet looked at, and how many unanswered members lie at or below them.
    child_number: int
    delay_number: int
    to_visit: int

    @property
    def has_unvisited(self) -> bool:
        return bool(self.to_visit and (self.child_number or self.delay_number))


class Task(Struct, array_like=True):
    """An outside worker's attempt."""

    lease_ms: int
    # How much it has logged.
    lines: int = 0
    chars: int = 0


class Execution(Struct, array_like=True):
    id: str
    ffqn: str
    kind: FunctionKind
    deployment_id: str
    component_digest: str
    value_limit: int
    created_us: int  # the paging cursor: unique in the cluster, unless the clock has stepped back
    first_scheduled_us: int
    scheduled_us: int
    format: Format  # as in `history.Created`
    timer_set_us: int = 0  # the time from which `scheduled_us` was counted; 0 if it is a given instant
    start_delay_us: int | None = None  # the duration that it was first scheduled with; None for an instant
    requested_at_version: int = 0  # in the parent's history
    version: int = -1  # of the newest history entry
    responses: int = 0  # the newest response's cursor

    # The phase is kept up to date while an execution is paused or cancelling.
    phase: Phase = "pending"
    paused: bool = False
    error: str | None = None  # the failure that has paused it
    cancelling: bool = False
    due: bool = False  # pending, and `scheduled_us` has come
    run: Run | None = None  # the current or else the last one
    lock_expires_us: int = 0
    blocked_on: str = ""  # a join set, while blocked
    outcome: Outcome | None = None
    finished_us: int = 0

    # Activities
    failures: int = 0
    forgiven_failures: int = 0  # those before it was last given a fresh set of retries
    postponements: int = 0
    lost_attempts: int = 0
    # Lines stored for an activity's current attempt, or since a workflow's last step.
    lines_logged: int = 0

    # Workflows
    head: str = ""  # the digest of the last accepted decision
    newest_join_set: str = ""
    unconsumed: int = 0  # members, over all join sets
    closing: Closing | None = None
    ending: bool = False  # its code will not run again; it finishes once its join sets are closed
    requests_out: int = 0
    awaits_verdict: bool = False  # on a step for which `history.awaits_verdict` holds
    verdict_version: int = 0  # of the newest such step in its history
    ended_version: int = 0  # the newest when its code ended
    terminating: bool = False  # Its close cancels every child, whatever its name.
    inheriting: bool = False  # It is a retry that has yet to copy the kept history, or to start its children.
    inheriting_steps: int = 0  # Changes the row at each one, since only a changed row is dispatched.

    # Retries. The first two are as in `history.Created`.
    retry_of: str | None = None
    known_as: str | None = None
    retried_as: str | None = None  # of a top-level execution
    is_kept: bool = False  # It did not run: it has the result of `retry_of`.
    step_epoch: int = 0  # Grows when steps are repeated on purpose, which gives them new step keys.

    # Webhooks
    reports: int = 0

    # Cron drivers
    fired_us: int = 0  # the occurrence that fired last
    last_run_id: str = ""  # perhaps started by the driver that it took over from
    trimmed_version: int = 0  # The entries from 1 to this one have been removed.

    is_deleted: bool = False  # of a top-level execution, until its row is removed

    # Chains. The first three are None in a first run.
    first_id: str | None = None
    began_as: str | None = None  # the first run of its series, under whose id the result is known
    continued_from: str | None = None
    continued_as: str | None = None
    earlier_revisions: int = 0  # those of the runs before it in its series
    awaits_last_run: bool = False  # It is a child that has continued, and its parent has no answer yet.

    # Messages
    mailbox_id: str | None = None  # from its chain's first message on
    stubs: dict[str, int] = {}  # how many it has submitted, by function
    unseen_message: str | None = None  # the stub function, if its last step consumed a message
    is_in_retry: bool = False  # A child that it starts may have run before.
    # Of a stub: its place among those, and that of the message that has answered it in its queue.
    stub_number: int = 0
    message_position: int = 0
    has_consumed_message: bool = False

    admission: Admission | None = None  # while it is unfinished, if it has had limits

    @property
    def waits_at(self) -> Place | None:
        """The place that it needs before it may start."""
        if self.admission is None or self.ending:
            return None
        for place in self.admission.places:
            if not place.is_granted:
                return place
        return self.admission.places[-1] if self.admission.not_before_us else None

    began_as_retry_of: str | None = None  # the `retry_of` of `began_as`, which may be deleted first
    task: Task | None = None  # of an external activity: the current or else the last one
    is_copied: bool = False  # It is `inheriting`, and only the start of its children is left.
    awaits_parent: bool = False  # It runs again in a retry, whose limits it must not overtake.

    @property
    def is_copying(self) -> bool:
        return self.inheriting and not self.is_copied

    @property
    def is_held_back(self) -> bool:
        """By a limit of its own, or one of its parent's retry."""
        if self.admission is None and not self.awaits_parent:  # as with most, which should pay little
            return False
        return (self.awaits_parent and not self.ending) or self.waits_at is not None

    @property
    def waits_for(self) -> GateKind | Literal["parent"] | None:
        if self.admission is not None and (place := self.waits_at):
            return place.gate.kind
        is_pending = self.phase == "pending" and not (self.paused or self.ending)
        return "parent" if self.awaits_parent and is_pending else None

    @property
    def revision(self) -> int:
        """Grows with each entry and response, also from one run of a series to the next."""
        return self.earlier_revisions + self.version + self.responses

    @property
    def status_version(self) -> StatusVersion:
        return StatusVersion(self.revision, self.waits_for)

    @property
    def stable_id(self) -> str:
        return self.first_id or self.known_as or self.id

    @property
    def is_child(self) -> bool:
        """A child's later runs have top-level ids."""
        return "." in (self.began_as or self.id)


class Link(Struct, array_like=True):
    """An execution's place among the runs that have followed one another. It must hold no user data."""

    first_id: str
    retried_from: RetryStart = None
    newest_id: str | None = None  # only on the first
    ids_lead_to: str | None = None  # the newest run whose code sees this one's ids
    next_id: str | None = None
    began_as: str | None = None  # as in `Execution`
    last_id: str | None = None  # only on the first of a series
    kept_runs: int = 1  # only on the first


class Inheritance(Struct, array_like=True):
    cut: Cut
    # How many have been copied.
    entries: int = 0
    responses: int = 0
    # For each entry that an operator's action put in between, the source's version that followed it.
    insertions: list[int] = []
    starts_from: int | None = None  # No child that was requested before this version awaits its start.


class JoinSet(Struct, array_like=True):
    previous: str  # the set created before this one, or ""
    children: int = 0  # numbers used up, by refused submits too
    delays: int = 0
    members: int = 0
    answered: int = 0
    consumed: int = 0
    closed: bool = False


class Delay(Struct, array_like=True):
    id: str
    expires_us: int
    requested_at_version: int
    state: Literal["waiting", "paused", "expired", "cancelled"] = "waiting"
    ended_us: int | None = None
    set_us: int = 0  # the time from which `expires_us` was counted; 0 if it is a given instant


class EarlyAnswer(Struct, frozen=True, array_like=True):
    arm: Arm
    value: str
    delivery: Delivery
    expires_us: int


class EarlyAnswers(Struct, array_like=True):
    """Those that wait for one stub, oldest first."""

    id: str
    answers: list[EarlyAnswer]


class TreeClock(Struct, frozen=True, array_like=True):
    now_us: int = 0
    last_line_us: int = 0  # Log lines keep their order even when the time goes back.
    corrections: int = 0  # the partition's count when it was last read
    is_deleted: bool = (
        False  # The tree has a tombstone. Every event reads the clock, so this saves it a read.
    )


class ParamsDigest(Struct, frozen=True, array_like=True):
    """Enough to tell whether other parameters are equal to some that are gone."""

    signature: Signature
    digest: str


class Tombstone(Struct, array_like=True):
    """What stays of a deleted tree, so that its work is not done again. It must hold no user data."""

    id: str
    created_us: int  # for a list that is being paged from this id
    deleted_us: int
    expires_us: int
    needs_erasure: bool
    has_rows: bool = True
    keeps_link: bool = False  # Later runs are kept, so its id still leads to them, and it does not expire.
    params: ParamsDigest | None = None  # of a chain's first run, if retention has taken it alone


class TopicPosition(Struct, frozen=True, array_like=True):
    """The highest offset and the latest time of some records of one topic's partition."""

    offset: int
    time_ms: int


class KeptVerdict(Verdict, frozen=True):
    kept_us: int = 0


class Partition(Struct, array_like=True):
    active_deployment_id: str = ""
    active_control_offset: int = -1
    last_created_us: int = 0
    latest_us: int = 0  # the highest time of any tree, since the clock was last corrected
    clock_corrections: int = 0
    awaited_stubs: int = 0  # how many have early answers; also the mailboxes that wait for a workflow
    has_function_pauses: bool = False  # saves each start a read
    # By output topic: how many outputs there have been, and how many of them it has acknowledged.
    outputs: dict[OutputTopic, int] = {}
    marks: dict[OutputTopic, int] = {}
    # How often an operator has had data removed, and when that first happened since the last erasure.
    erasures_requested: int = 0
    erasure_due_since_us: int = 0
    erasures_done: int = 0  # how many of those requests have been met
    has_limits: bool = False  # or has ever had. Without any, no event looks for them.
    changed_limits: list[str] = []  # the functions whose runs have yet to be reviewed
    limit_changes: int = 0
    last_audited_us: int = 0


class Ownership(Struct, frozen=True, array_like=True):
    epoch: int = 0
    node: str = ""  # one start of a process, or none
    url: str = ""
    was_forced: bool = False  # It was taken from an owner that did not answer.
    is_questioned: bool = False


class StoredLine(Struct, frozen=True, array_like=True):
    at_us: int  # unique in the tree, so it can serve as a paging cursor
    execution_id: str
    run_id: str
    level: LogLevel | Stream
    message: str
    payload: bytes = b""  # in place of a message, from a stream
