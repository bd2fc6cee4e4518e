"""Everything that can be appended to an inbox, and what the fold can make of it.

These records are a stored format. `id` is the execution or delay whose partition gets the event.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from tekhen.formats import limits
from tekhen.formats.audit import AuditEntry
from tekhen.formats.catalog import Cron, Function
from tekhen.formats.control_records import DeletionStep
from tekhen.formats.history import ChildRequest, Command, RetryStart, Schedule
from tekhen.formats.jobs import JobAction, JobSpec, Tally
from tekhen.formats.limiters import Gate, Place
from tekhen.formats.messages import StubMessage
from tekhen.formats.outputs import Delivery, OutputTopic
from tekhen.formats.snapshots import Snapshot
from tekhen.formats.values import NOW, Arm, Failure, HttpTrace, Logged, LogLine, Refusal, Result, Run, When
from tekhen.formats.versions import Format


class _Event(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", omit_defaults=True):
    pass


class Action(_Event, frozen=True, kw_only=True):
    """What a client asks for once. Whoever may append it twice gives it a unique `action_id` first.

    A copy with that id changes nothing and gets the first verdict, however late it comes.
    """

    action_id: str = ""
    by: str | None = None  # as in `actors`. For a topic's record, its delivery says it.


class Activated(_Event, frozen=True, tag="activated"):
    """A copy of an activation in the control stream."""

    control_offset: int
    deployment_id: str
    functions: tuple[Function, ...]
    crons: tuple[Cron, ...] = ()
    activated_ms: int = 0
    first_occurrences_ms: dict[str, int] = {}  # after that, by name. A new entry without one fires at once.


class FunctionsPaused(_Event, frozen=True, tag="functions_paused"):
    """Which functions are paused as of an offset of the control stream. The newest is kept as a row."""

    control_offset: int = -1
    by_default: bool = False
    exceptions: tuple[str, ...] = ()

    def covers(self, ffqn: str) -> bool:
        return self.by_default != (ffqn in self.exceptions)


class DeploymentDeletionCopied(_Event, frozen=True, tag="deployment_deletion"):
    """A step of a deletion in the control stream. The newest is kept as a row."""

    control_offset: int
    deployment_id: str
    step: DeletionStep
    ffqns: tuple[str, ...] = ()  # of the functions to remove


class ErasureBegun(_Event, frozen=True, tag="erasure_begun"):
    """Counts as a request for an erasure, which is due at once until `Erased` says that it has ended."""

    number: int  # of that request


class Erased(_Event, frozen=True, tag="erased"):
    """The log no longer has what was deleted up to the request `through`. Each node now purges its files."""

    through: int
    began_us: int  # Any later request came after this.
    due_since_us: int = 0  # if the log needs another erasure to free its disks


class Published(_Event, frozen=True, tag="published"):
    """An output topic has acknowledged this partition's outputs up to and including a number."""

    topic: OutputTopic
    through: int


class SnapshotTaken(_Event, frozen=True, tag="snapshot_taken"):
    """It has been written, and read back."""

    snapshot: Snapshot
    follows: str | None = None  # the digest of the newest recorded one when it was begun
    inbox_first: int = 0  # The inbox has been trimmed below this offset.


class Seeded(_Event, frozen=True, tag="seeded"):
    """The first record of a partition that was restored from a backup. A snapshot has its rows."""


class ClockCorrected(_Event, frozen=True, tag="clock_corrected"):
    """The log's clock has been set back, and has stayed there. The trees' clocks may follow it."""

    corrections: int = 0  # how many the partition has had, so that a copy corrects nothing


class OwnerChanged(_Event, frozen=True, tag="owner_changed"):
    """A node takes the partition, or keeps it when questioned. Without a node, the owner gives it up."""

    epoch: int  # the one that this ends
    node: str = ""
    url: str = ""


class OwnerQuestioned(_Event, frozen=True, tag="owner_questioned"):
    """Another node does not hear the owner, and will take over unless that answers."""

    epoch: int


OwnershipEvent = OwnerChanged | OwnerQuestioned


class DeadLettersDismissed(_Event, frozen=True, tag="dead_letters_dismissed"):
    """Those with these ids, and all that were published before a time."""

    letter_ids: tuple[str, ...] = ()
    before_ms: int = 0
    by: str | None = None


class DeadLetterRedriven(_Event, frozen=True, tag="dead_letter_redriven"):
    """Its record has been accepted after all."""

    letter_id: str
    by: str | None = None


LetterEvent = DeadLettersDismissed | DeadLetterRedriven


class Audited(_Event, frozen=True, tag="audited"):
    """An operator has asked for something that has no one event of its own. A copy is the same entry."""

    entry: AuditEntry


class AuditExpired(_Event, frozen=True, tag="audit_expired"):
    """Removes the oldest of the audit trail's entries from before a time."""

    before_us: int


AuditEvent = Audited | AuditExpired


class Submitted(Action, frozen=True, tag="submitted"):
    id: str
    ffqn: str
    params: str
    value_limit: int = limits.DEFAULT_VALUE_BYTES
    when: When = NOW
    paused: bool = False
    metadata: dict[str, str] = {}
    idempotency_key: str | None = None
    delivery: Delivery | None = None
    order_key: bytes | None = None  # A function's runs that have the same one go one at a time.


class StubAnswered(Action, frozen=True, tag="stub_answered"):
    id: str
    arm: Arm
    value: str
    delivery: Delivery | None = None


class MessageSent(Action, frozen=True, tag="message_sent"):
    """To the newest run that `id` leads to. If there is none, one from a topic waits for it."""

    id: str
    message: StubMessage
    value_limit: int = limits.DEFAULT_VALUE_BYTES  # while there is no run
    delivery: Delivery | None = None


class CancelRequested(Action, frozen=True, tag="cancel_requested"):
    id: str


class TerminateRequested(Action, frozen=True, tag="terminate_requested"):
    """Cancels an execution and all its descendants, whatever their names."""

    id: str
    is_one_of_many: bool = False  # of a forced deletion, which has its own entry in the audit trail


class Cut(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How much of a finished workflow's history its retry keeps."""

    source_id: str
    version: int  # the first that is not kept
    waits_again: bool = False  # The last entry is a wait, whose response the code has not seen.
    state: str | None = None  # what the code has given to `setState` by then


class RetryRequested(Action, frozen=True, tag="retry_requested"):
    """A child workflow that has no cut keeps its result."""

    id: str
    start: RetryStart = None
    cuts: tuple[Cut, ...] = ()


class RetryContinued(_Event, frozen=True, tag="retry_continued"):
    """Lets a retry copy the next part of a history that was too long for one event."""

    id: str


class PauseRequested(Action, frozen=True, tag="pause_requested"):
    id: str


class UnpauseRequested(Action, frozen=True, tag="unpause_requested"):
    id: str


class RetryNowRequested(Action, frozen=True, tag="retry_now_requested"):
    """Ends an activity's wait for its next attempt."""

    id: str


class DeleteRequested(Action, frozen=True, tag="delete_requested"):
    """Deletes a finished tree, and the other runs of its chain."""

    id: str
    tombstone_ms: int
    by_retention: bool = False  # Otherwise it makes an erasure due.
    unchanged_since_us: int | None = None
    spares_later_runs: bool = False  # A run that has continued goes alone. Retention implies this.


class RemovalContinued(_Event, frozen=True, tag="removal_continued"):
    """Removes some rows of deleted trees. The output topics have all that those trees owed them."""

    ids: tuple[str, ...]
    deleted_through_us: int


class TombstonesExpired(_Event, frozen=True, tag="tombstones_expired"):
    ids: tuple[str, ...]
    deleted_through_us: int


class VerdictsExpired(_Event, frozen=True, tag="verdicts_expired"):
    names: tuple[tuple[str, str], ...]  # of each: its tree, and what identifies its event
    kept_through_us: int


class CronHistoryTrimmed(_Event, frozen=True, tag="cron_history_trimmed"):
    id: str
    version: int  # of the last entry to remove


class TimerFired(_Event, frozen=True, tag="timer_fired"):
    """A delay has expired, or a scheduled or backing-off execution has fallen due.

    For the id of a stub that does not exist, its early answers are given up. A mailbox has a timer too.
    """

    id: str


class TimerReset(_Event, frozen=True, tag="timer_reset"):
    """A timer was set at `set_us`, by a clock that was ahead."""

    id: str
    set_us: int
    # For a cron driver, as in `CronFired`.
    next_ms: int | None = None
    after_ms: int = 0


class SeenResponse(Struct, frozen=True, forbid_unknown_fields=True, array_like=True):
    """A response that a workflow was given before the log had it."""

    number: int  # among the workflow's responses, from 1
    digest: str


class Decided(_Event, frozen=True, tag="decided"):
    """What a workflow asked for since its last decision; with `result`, also how its code ended."""

    id: str
    previous: str
    digest: str
    run: Run
    deployment_id: str
    commands: tuple[Command, ...] = ()
    result: Result | None = None
    bug: str | None = None  # what went wrong, if a bug has caused the result. The first line sums it up.
    state: str | None = None  # the JSON that it has last given to `setState`
    seen: SeenResponse | None = None


class UpgradeTried(_Event, frozen=True, tag="upgrade_tried"):
    """The active code has replayed a workflow's history up to `head`, or has failed to."""

    id: str
    head: str
    deployment_id: str
    failure: str | None = None


class UpgradeRequested(Action, frozen=True, tag="upgrade_requested"):
    """An operator moves a workflow to other code. Unless forced, that has replayed it up to `head`."""

    id: str
    head: str
    deployment_id: str
    forced: bool = False


class Advanced(Action, frozen=True, tag="advanced"):
    """An operator makes a paused workflow's decision, as a replay up to `version` has previewed it."""

    id: str
    version: int
    decision: Decided
    paused_ids: tuple[str, ...] = ()  # of the new executions and delays that start paused


class CloseContinued(_Event, frozen=True, tag="close_continued"):
    """Lets a close that was too large for one event take its next bounded step."""

    id: str


class AttemptStarted(_Event, frozen=True, tag="attempt_started"):
    id: str
    version: int  # of the execution when it was offered, so a repeated offer starts nothing
    run: Run
    lease_ms: int = 0  # how long an outside worker may be silent


class AttemptLogged(_Event, frozen=True, tag="attempt_logged"):
    id: str
    run_id: str
    first_line: int  # how many lines this attempt has sent before
    lines: tuple[Logged, ...]


# What code has asked for along with an error: no retry, or one at a time of its choice.
RetryWish = Literal["never"] | When | None


class Returned(
    Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", tag="returned", omit_defaults=True
):
    """The code ran to its end. A `Failure` here is final: a wrong type, or a module that does not load."""

    result: Result
    retry: RetryWish = None


class TimedOut(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", tag="timed_out"):
    pass


class Crashed(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", tag="crashed"):
    """The code crashed its runtime, as by exhausting the heap."""

    failure: Failure


class Interrupted(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", tag="interrupted"):
    """The run was stopped through no fault of its code, so it spends no retry."""

    reason: str
    lost: bool = False  # Its node vanished, which the code may have caused after all.


Ending = Returned | TimedOut | Crashed | Interrupted


class AttemptEnded(_Event, frozen=True, tag="attempt_ended"):
    id: str
    run_id: str
    ending: Ending
    first_line: int = 0
    lines: tuple[Logged, ...] = ()
    traces: tuple[HttpTrace, ...] = ()
    owner: str = ""  # for a lease that has lapsed, the node that watched it


class TaskReported(Action, frozen=True, tag="task_reported"):
    """An outside worker's log lines, and then how its attempt ended. A result has no type yet."""

    id: str
    run_id: str
    first_line: int | None = None  # None: they follow whatever is stored
    lines: tuple[LogLine, ...] = ()
    ending: Ending | None = None


class WebhookHandler(Struct, frozen=True, forbid_unknown_fields=True):
    """The code that serves one webhook request."""

    run: Run
    deployment_id: str
    component_name: str
    component_digest: str
    time_limit_ms: int
    value_limit: int


class WebhookReported(_Event, frozen=True, tag="webhook_reported"):
    """What a handler has logged since its last report, then what it asks for, then how it ended.

    Reports count from 1, and the first creates the execution.
    """

    id: str
    number: int
    handler: WebhookHandler
    lines: tuple[LogLine, ...] = ()
    ask: ChildRequest | Schedule | None = None
    result: Result | None = None


class CronFired(_Event, frozen=True, tag="cron_fired"):
    id: str
    version: int  # of the driver when it was due, so that an occurrence fires once
    next_ms: int | None  # None: there is no further occurrence
    value_limit: int
    after_ms: int = 0  # the time from which `next_ms` was looked up
    # For an entry that skips overlaps: the run that the owner has asked about, and what of it still goes on.
    checked_id: str = ""
    unfinished_id: str = ""


class ScheduleRequested(_Event, frozen=True, tag="schedule_requested"):
    """A request from another tree, named by its caller and the caller's version."""

    id: str
    caller_id: str
    caller_version: int
    deployment_id: str
    ffqn: str
    params: str
    scheduled_us: int
    value_limit: int
    paused: bool = False
    set_us: int = 0  # the time from which `scheduled_us` was counted; 0 if it was given as an instant
    when: When | None = None  # as it was asked for, if the caller waits to hear whether the id is free


class StubAnswerRequested(_Event, frozen=True, tag="stub_answer_requested"):
    """A request from another tree. Its verdict is kept, and repeated for duplicates."""

    id: str
    caller_id: str
    caller_version: int
    arm: Arm
    value: str


class MessageRequested(_Event, frozen=True, tag="message_requested"):
    """A workflow's message, which is a request even within its own tree."""

    id: str
    caller_id: str
    caller_version: int
    message: StubMessage
    value_limit: int


class CronTakeoverRequested(_Event, frozen=True, tag="cron_takeover_requested"):
    """The driver of an edited entry asks the one before it. A paused one refuses, which pauses the caller."""

    id: str
    caller_id: str
    caller_version: int
    control_offset: int  # of the activation that brought the edit


Request = ScheduleRequested | StubAnswerRequested | MessageRequested | CronTakeoverRequested
MessageEvent = MessageSent | MessageRequested


class RequestAnswered(_Event, frozen=True, tag="request_answered"):
    id: str
    version: int
    refusal: Refusal | None = None
    execution_id: str | None = None  # as in the verdict


class _Note(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", omit_defaults=True):
    """What runs and limiters tell each other."""

    id: str  # of the one that it is for


class Join(_Note, frozen=True, tag="join"):
    """Asks for the first place, and then for the others in turn. A repeat only replaces those others."""

    places: tuple[Place, ...]
    is_running: bool = False  # It takes the place at once, and needs no grant.


class Grant(_Note, frozen=True, tag="grant"):
    limiter_id: str
    ticket: str
    not_before_us: int = 0


class Leave(_Note, frozen=True, tag="leave"):
    ticket: str
    started_us: int | None = None  # if it has used a place of a rate


class Review(_Note, frozen=True, tag="review"):
    """The limit has changed."""

    gate: Gate


class Submit(_Note, frozen=True, tag="submit"):
    submission: Submitted
    place: Place


Note = Join | Grant | Leave | Review | Submit


class NotesDelivered(_Event, frozen=True, tag="notes_delivered"):
    """The notes of the partition `source` for this one, from the number `first` on."""

    id: str  # of the first one's recipient
    source: int
    first: int
    notes: tuple[Note, ...]


class NotesAcknowledged(_Event, frozen=True, tag="notes_acknowledged"):
    target: int
    through: int


class SubmissionsQueued(_Event, frozen=True, tag="submissions_queued"):
    """A topic's submissions go to their first limiter, which fixes their order and passes them on."""

    id: str  # of the limiter
    gate: Gate
    submissions: tuple[Submitted, ...]


class LimitsReviewed(_Event, frozen=True, tag="limits_reviewed"):
    """These runs take the places that their functions' limits now call for."""

    ids: tuple[str, ...] = ()
    completes: int | None = None  # the partition's count of changes, once all runs have been reviewed


LimitEvent = NotesDelivered | NotesAcknowledged | SubmissionsQueued | LimitsReviewed


class VerdictCode(StrEnum):
    ACCEPTED = "accepted"
    REPEATED = "repeated"  # the same was accepted before; for a cancelled delay too
    STALE = "stale"  # overtaken by a later event
    EARLY = "early"  # worth appending again later
    INVALID_ID = "invalid_id"
    MALFORMED = "malformed"  # no correct sender makes such an event
    NOT_FOUND = "not_found"
    DELETED = "deleted"
    FUNCTION_NOT_FOUND = "function_not_found"  # also a stub submitted from outside
    NOT_A_STUB = "not_a_stub"
    TYPE_MISMATCH = "type_mismatch"
    TOO_LARGE = "too_large"
    CONFLICT = "conflict"
    FORBIDDEN = "forbidden"  # by the target's state or kind
    ALREADY_CANCELLING = "already_cancelling"
    ALREADY_FINISHED = "already_finished"
    QUEUE_FULL = "queue_full"
    OVERLOADED = "overloaded"  # from the owner, which has not appended the event


class Attempt(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """All that a worker needs in order to run an attempt whose start was accepted."""

    deployment_id: str
    ffqn: str
    params: str
    time_limit_ms: int
    value_limit: int
    execution_id: str = ""  # the one that its code sees
    number: int = 1
    step_epoch: int = 0


class Verdict(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Its message is part of the format, since some messages reach histories and dead letters."""

    code: VerdictCode
    message: str = ""
    attempt: Attempt | None = None
    shortfall_ms: int = 0  # by how much a timer came early
    # Of the retry, of the newest run that an idempotency key leads to, or of a cron driver's last run.
    execution_id: str | None = None

    @property
    def succeeded(self) -> bool:
        return self.code in (VerdictCode.ACCEPTED, VerdictCode.REPEATED)


ACCEPTED = Verdict(VerdictCode.ACCEPTED)
REPEATED = Verdict(VerdictCode.REPEATED)


class JobCreated(_Event, frozen=True, tag="job_created"):
    """This, a stop and a report go to the coordinating partition. The others go to each partition."""

    job_id: str
    spec: JobSpec


class JobStopRequested(_Event, frozen=True, tag="job_stop_requested"):
    job_id: str
    by: str | None = None


class JobReported(_Event, frozen=True, tag="job_reported"):
    job_id: str
    partition: int
    tally: Tally


class JobListingBegan(_Event, frozen=True, tag="job_listing_began"):
    job_id: str
    action: JobAction
    listing: int


class JobListed(_Event, frozen=True, tag="job_listed"):
    """A page of the ids that match. One that is not full is the last."""

    job_id: str
    listing: int
    position: int
    ids: tuple[str, ...]


class JobTarget(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    # For a retry: its cuts, or the refusal that came of looking for them.
    cuts: tuple[Cut, ...] = ()
    verdict: Verdict | None = None


class JobActed(_Event, frozen=True, tag="job_acted"):
    """The job's action, on the listed executions from `position` on."""

    job_id: str
    position: int
    targets: tuple[JobTarget, ...]
    tombstone_ms: int = 0  # for a delete
    by: str | None = None  # who created the job


class JobClosed(_Event, frozen=True, tag="job_closed"):
    """Ends a partition's part, and removes some pages. It is appended until none is left."""

    job_id: str


class JobExpired(_Event, frozen=True, tag="job_expired"):
    """Removes what a partition has kept of a job that finished long ago."""

    job_id: str


JobEvent = (
    JobCreated
    | JobStopRequested
    | JobReported
    | JobListingBegan
    | JobListed
    | JobActed
    | JobClosed
    | JobExpired
)
TreeEvent = (
    Submitted
    | StubAnswered
    | MessageEvent
    | CancelRequested
    | TerminateRequested
    | RetryRequested
    | PauseRequested
    | UnpauseRequested
    | RetryNowRequested
    | DeleteRequested
    | CronHistoryTrimmed
    | TimerFired
    | TimerReset
    | Decided
    | UpgradeTried
    | UpgradeRequested
    | Advanced
    | CloseContinued
    | RetryContinued
    | AttemptStarted
    | AttemptLogged
    | AttemptEnded
    | TaskReported
    | WebhookReported
    | CronFired
    | ScheduleRequested
    | StubAnswerRequested
    | CronTakeoverRequested
    | RequestAnswered
)
Event = (
    Activated
    | DeploymentDeletionCopied
    | ErasureBegun
    | Erased
    | FunctionsPaused
    | Published
    | SnapshotTaken
    | Seeded
    | ClockCorrected
    | OwnershipEvent
    | LetterEvent
    | AuditEvent
    | RemovalContinued
    | TombstonesExpired
    | VerdictsExpired
    | JobEvent
    | LimitEvent
    | TreeEvent
)
Proposal = TreeEvent | NotesDelivered  # what may be sent to an owner
# These come only from what a partition already holds, so none is ever its first.
FollowUp = (
    Published
    | NotesAcknowledged
    | LimitsReviewed
    | OwnerQuestioned
    | SnapshotTaken
    | Seeded
    | JobReported
    | JobListed
    | JobActed
    | JobExpired
    | AuditExpired
    | RemovalContinued
    | TombstonesExpired
    | VerdictsExpired
    | CronHistoryTrimmed
    | ClockCorrected
    | TimerFired
    | TimerReset
    | Decided
    | UpgradeTried
    | CloseContinued
    | RetryContinued
    | AttemptStarted
    | AttemptLogged
    | AttemptEnded
    | CronFired
    | RequestAnswered
)


class Envelope(Struct, frozen=True, forbid_unknown_fields=True):
    """One inbox record."""

    format: Format
    ticket: str  # lets the appender recognise its record and collect the verdict; the fold ignores it
    event: Event
