"""Questions to a partition's owner, and their answers. Both can be sent between nodes as JSON."""

from typing import Generic, Literal, TypeVar, get_args

from msgspec import Struct, convert, to_builtins
from msgspec.structs import asdict

from tekhen.formats.catalog import FunctionKind
from tekhen.formats.events import Attempt, Audited, JobCreated, JobStopRequested, LetterEvent, Verdict
from tekhen.formats.history import Entry, Response, RetryStart
from tekhen.formats.jobs import Job, JobFilter, JobSpec, Tally
from tekhen.formats.letters import LetterMark
from tekhen.formats.limiters import Place
from tekhen.formats.messages import StoredMessage
from tekhen.formats.rows import Execution, StatusVersion, StoredLine, Tombstone
from tekhen.formats.values import LOG_LEVELS, STREAMS, LogLevel, Result, Run, Stream
from tekhen.protocol.audit import AuditFilter, AuditPage
from tekhen.protocol.figures import ExternalQueue, PartitionFigures, PeriodName
from tekhen.protocol.retry_plans import RetryPlan

Answer = TypeVar("Answer")

ListedState = Literal[
    "locked",
    "pending",
    "scheduled",
    "blocked",
    "paused",
    "cancelling",
    "finished_ok",
    "finished_error",
    "finished_execution_failure",
]
LISTED_STATES: tuple[ListedState, ...] = get_args(ListedState)


class Query(Struct, Generic[Answer], frozen=True, tag=True):
    pass


class Page(Struct, frozen=True):
    """The `length` items nearest to `cursor` on one side. With no cursor, the oldest or the newest."""

    cursor: int | None = None
    newer: bool = True
    length: int = 20
    including_cursor: bool = False


class ExecutionView(Struct, frozen=True):
    execution: Execution
    result: Result | None = None
    entries: list[tuple[int, Entry]] = []  # by ascending version
    responses: list[tuple[int, Response]] = []  # by ascending cursor


class ReadExecution(Query[ExecutionView | None], frozen=True):
    """None for an unknown id. A page of large values may be shorter than asked for, but not empty."""

    id: str
    entries: Page | None = None
    responses: Page | None = None
    of_last_run: bool = False  # if it has continued as new


class AwaitExecution(Query[ExecutionView | None], frozen=True):
    """Answers once the execution has finished or gone on from `seen`, or else after `timeout_ms`.

    It is about the last run of one that continues as new, and so is `AwaitChanges`.
    """

    id: str
    timeout_ms: int
    seen: StatusVersion | None = None
    until_delivered: bool = False  # also answers once it has no request out


class ListExecutions(Query[list[Execution]], frozen=True):
    """One partition's matches, nearest to the cursor first. The cursor is a `created_us`."""

    page: Page
    ffqn_prefix: str = ""
    package: str | None = None  # "namespace:package", with or without "@version"
    interface: str | None = None  # an FFQN up to its last dot
    function: str | None = None  # a whole FFQN
    id_prefix: str = ""
    component_digest: str | None = None
    deployment_id: str | None = None
    states: frozenset[ListedState] | None = None
    with_children: bool = False
    kinds: frozenset[FunctionKind] | None = None
    created_from_us: int = 0
    created_to_us: int = 2**62  # inclusive
    subtree: str | None = None  # an execution, with its descendants
    by_id: bool = False  # instead of by creation time. The page's cursor is then `id_cursor`.
    id_cursor: str | None = None
    hide_cancelled: bool = False  # A terminated one has been cancelled too.
    hide_retried: bool = False
    labels: tuple[str, ...] = ()  # all of these; see formats/labels.py
    ffqn_contains: str = ""
    id_suffix: str = ""  # of its own id, or of its root's


class ReadLogs(Query[list[StoredLine] | None], frozen=True):
    """Lines nearest to the cursor first, or None for an unknown id. The cursor is an `at_us`."""

    id: str
    page: Page
    after_us: int | None = None
    levels: frozenset[LogLevel | Stream] = frozenset((*LOG_LEVELS, *STREAMS))
    with_children: bool = False


class LogPage(Struct, frozen=True):
    lines: list[StoredLine]
    scanned_us: int  # No other line up to this one matches.
    is_last: bool  # The execution has finished, and no line follows.


class AwaitLogs(Query[LogPage | None], frozen=True):
    """Reads forwards. With nothing to show, it first waits for a line or the finish, up to `timeout_ms`."""

    read: ReadLogs
    timeout_ms: int


class PublishedState(Struct, frozen=True):
    run_id: str  # the newest
    value: str  # JSON
    is_finished: bool
    digest: str  # of the value, and of whether it has finished


class AwaitState(Query[PublishedState | None], frozen=True):
    """If the digest is the one seen, it first waits for the run to change. None for an unknown id."""

    id: str
    seen_digest: str | None = None
    timeout_ms: int = 0


class AwaitChanges(Query[dict[str, Execution | None]], frozen=True):
    """Those whose version is not the given one, once there are any or after `timeout_ms`. None is absent."""

    seen: dict[str, StatusVersion | None]
    timeout_ms: int


class HoldLeases(Query[frozenset[str]], frozen=True):
    """Renews leases. Answers with the runs that must stop as soon as there are any, or after a while."""

    runs: tuple[tuple[str, str], ...]  # execution ids and run ids


class AwaitTasks(Query[bool], frozen=True):
    """Whether one of these external activities is due. If none is, it first waits up to `timeout_ms`."""

    functions: frozenset[str]
    timeout_ms: int


class ClaimedTask(Struct, frozen=True):
    id: str
    run_id: str
    attempt: Attempt


class ClaimTasks(Query[list[ClaimedTask]], frozen=True):
    """Starts up to one attempt for each run. A run that has one already is given that again."""

    functions: frozenset[str]
    runs: tuple[Run, ...]
    lease_ms: int


class HoldTask(Query[bool | None], frozen=True):
    """Renews an outside worker's lease, and says whether it may go on. None for an unknown id."""

    id: str
    run_id: str


class PlanRetry(Query[RetryPlan | None], frozen=True):
    """Gives the cuts for `RetryRequested`, or a verdict in its place. None for an unknown id."""

    id: str
    start: RetryStart = None


class FindCurrentId(Query[str], frozen=True):
    """Follows retries: to the newest run from a first one, or to what stands for a child's id."""

    id: str


class FindUnfinished(Query[str | None], frozen=True):
    """What still goes on of a top-level execution. None if it has finished, or is not stored."""

    id: str


class MessagePage(Struct, frozen=True):
    execution_id: str  # the newest run
    waiting: int
    messages: list[StoredMessage]  # oldest first. A page of large values may be shorter than asked for.


class ListMessages(Query[MessagePage | None], frozen=True):
    """Those that wait for the newest run of an id's chain, or that it has left. None for an unknown id."""

    id: str
    after: int = 0  # a message's number
    length: int = 100


class CountAhead(Query[int | None], frozen=True):
    """How many wait in front of a ticket in its limiter's queue. None if it is not there."""

    limiter_id: str
    ticket: str


class Progress(Struct, frozen=True):
    folded: int  # the offset of the next record to fold
    in_charge: bool


class ReadProgress(Query[Progress], frozen=True):
    """Answered at once, also by an owner that is catching up."""


class StatePage(Struct, frozen=True):
    folded: int  # how many records the rows are the fold of
    rows: list[tuple[bytes, bytes]]
    next_key: bytes | None


class ReadState(Query[StatePage], frozen=True):
    """Stored keys and values, from the key `start` on."""

    start: bytes


class AwaitControlRecord(Query[bool], frozen=True):
    """Answers once the partition has folded its copies of the control stream, up to this offset."""

    control_offset: int


class CountByDeployment(Query[list[tuple[str, ListedState, int]]], frozen=True):
    """A deployment and a state may come more than once."""

    with_children: bool = False
    ffqn_prefix: str = ""
    kinds: frozenset[FunctionKind] | None = None
    function: str | None = None
    labels: tuple[str, ...] = ()
    ffqn_contains: str = ""
    hide_cancelled: bool = False


class ReadFigures(Query[PartitionFigures], frozen=True):
    """Each function's totals, as one interval, and the causes. With `detailed`, all intervals of those."""

    period: PeriodName
    first_interval: int  # counted from 1970
    ffqn_prefix: str = ""
    function: str | None = None
    ffqn_contains: str = ""
    detailed: frozenset[str] | None = None


class ReadExternalQueues(Query[dict[str, ExternalQueue]], frozen=True):
    """By function."""


class ListDeploymentsInUse(Query[dict[str, bool]], frozen=True):
    """Those whose code a stored execution needs, and whether one of these is unfinished."""


StretchKind = Literal["attempt", "failed", "stopped", "back-off"]


class Stretch(Struct, frozen=True, array_like=True):
    """An attempt, or the wait before the next. `end_us` is None while it lasts."""

    kind: StretchKind
    start_us: int
    end_us: int | None


class Bar(Struct, frozen=True, omit_defaults=True):
    """An execution or a delay on a timeline."""

    id: str
    kind: FunctionKind | Literal["delay"]
    state: str  # a `ListedState`, or a delay's
    start_us: int
    version: int  # of the step that made it, in its parent's history
    ffqn: str = ""
    end_us: int | None = None
    due_us: int | None = None  # once it has finished, when it was first due, if that was not at once
    blocked_on: str | None = None
    blocked_at_version: int | None = None
    outcome: str | None = None
    failures: int = 0  # attempts that count against its retries
    is_paused_on_failure: bool = False
    last_failure: str | None = None
    progress: str | None = None  # the start of what a workflow gave its own stub
    stretches: list[Stretch] = []
    continued_as: str | None = None


class Wait(Struct, frozen=True):
    """An execution or a delay, and the unfinished members of the join set that holds it up."""

    bar: Bar
    join_set: str = ""
    members: list["Wait"] = []  # one or two
    others: int = 0
    needs_all: bool = False
    place: Place | None = None  # that it waits for, at a limit
    ahead: int | None = None  # Only a gateway can find this out.
    awaits_parent: bool = False  # as in `Execution`


class TimelineCursor(Struct, frozen=True):
    """Which changes a reader has seen, and how far its first pass over the tree has come."""

    journal: str
    count: int
    next_id: str | None


class TimelinePage(Struct, frozen=True):
    top: Wait
    bars: list[Bar]
    cursor: TimelineCursor
    has_more: bool


class ReadTimeline(Query[TimelinePage | None], frozen=True):
    """The executions and delays below an execution, then those that have changed. None for an unknown id."""

    id: str
    length: int
    cursor: TimelineCursor | None = None


def job_filter(query: ListExecutions) -> JobFilter:
    fields = {name: getattr(query, name) for name in JobFilter.__struct_fields__}
    sets = {name: sorted(value) for name, value in fields.items() if isinstance(value, frozenset)}
    return convert(fields | sets, JobFilter)


def job_listing(wanted: JobFilter) -> ListExecutions:
    return convert(to_builtins(asdict(wanted) | {"page": Page()}), ListExecutions)


class CountMatches(Query[int], frozen=True):
    filter: JobFilter


class ReadJob(Query[Job | None], frozen=True):
    job_id: str


class ListJobs(Query[list[Job]], frozen=True):
    """Those that this partition coordinates, newest first."""

    length: int
    before_id: str | None = None


class ChangeJob(Query[Verdict], frozen=True):
    """Has a job's coordinating partition append the event."""

    event: JobCreated | JobStopRequested


class AdvanceJob(Query[Tally], frozen=True):
    """Has a partition do some of its part of a job. Answers how far it is, also if the step still goes on."""

    job_id: str
    spec: JobSpec
    created_us: int
    step: Literal["list", "act", "close"]
    count: int = 0  # how many it may act on


class MarkLetters(Query[Verdict], frozen=True):
    """Has the partition that keeps the dead letters' marks append the event."""

    event: LetterEvent


class LetterMarks(Struct, frozen=True):
    dismissed_before_ms: int
    by_id: dict[str, LetterMark]  # only those that have one

    def of(self, letter_id: str, published_ms: int) -> LetterMark:
        mark = self.by_id.get(letter_id) or LetterMark()
        return LetterMark(mark.is_dismissed or 0 <= published_ms < self.dismissed_before_ms, mark.redriven_ms)


class ReadLetterMarks(Query[LetterMarks], frozen=True):
    letter_ids: tuple[str, ...] = ()


class AddToAudit(Query[Verdict], frozen=True):
    event: Audited


class ListAudit(Query[AuditPage], frozen=True):
    filter: AuditFilter
    length: int


class ReadTombstone(Query[Tombstone | None], frozen=True):
    """Of the tree that an execution or a delay belonged to."""

    id: str


class Deletion(Struct, frozen=True):
    verdict: Verdict
    runs: int = 0  # how many top-level executions went


class DeleteTrees(Query[list[Deletion]], frozen=True):
    ids: tuple[str, ...]
    by_retention: bool = False
    unchanged_since_us: int | None = None
    force: bool = False  # terminates what is unfinished, unless it is of the active deployment
    dry_run: bool = False
    spares_later_runs: bool = False
    by: str | None = None

    @property
    def is_for_whole_chain(self) -> bool:
        return not (self.by_retention or self.spares_later_runs)


class TopicRoom(Struct, frozen=True):
    free: int
    waiting: dict[str, int]  # for a limit, by function. That many of the free places are not for it.


class ReadBacklogRoom(Query[TopicRoom], frozen=True):
    """How many more submissions the partition takes from topics."""


class MeasureState(Query[int], frozen=True):
    """The bytes of a partition's files."""


class ErasureOutcome(Struct, frozen=True):
    """Of an erasure, or of one of its steps. A query gets None in its place while the work goes on."""

    problems: tuple[str, ...] = ()
    warning: str | None = None
    # After the step "begin": the newest request that it covers, and whether any came from a deletion.
    through: int = 0
    had_requests: bool = False


class Compact(Query[ErasureOutcome | None], frozen=True):
    """Asks for an erasure that begins after this id was first seen. No id only says that one is due."""

    request_id: str | None


class TakeErasureStep(Query[ErasureOutcome | None], frozen=True):
    erasure_id: str
    step: Literal["begin", "trim"]


class PurgeFiles(Query[ErasureOutcome | None], frozen=True):
    """For any processor. Waits until its files of the partition are free of what has been erased."""

    through: int


AnyQuery = (
    AwaitControlRecord
    | AddToAudit
    | ListAudit
    | MarkLetters
    | ReadLetterMarks
    | AdvanceJob
    | ChangeJob
    | DeleteTrees
    | MeasureState
    | ReadBacklogRoom
    | ReadTombstone
    | CountAhead
    | CountMatches
    | ListJobs
    | ReadJob
    | Compact
    | TakeErasureStep
    | PurgeFiles
    | CountByDeployment
    | ListDeploymentsInUse
    | ReadExecution
    | AwaitExecution
    | ListExecutions
    | ListMessages
    | ReadLogs
    | AwaitLogs
    | AwaitState
    | AwaitChanges
    | HoldLeases
    | AwaitTasks
    | ClaimTasks
    | HoldTask
    | PlanRetry
    | FindCurrentId
    | FindUnfinished
    | ReadProgress
    | ReadState
    | ReadTimeline
    | ReadFigures
    | ReadExternalQueues
)
