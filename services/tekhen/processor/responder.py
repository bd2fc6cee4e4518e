"""Answers the clients and workers that ask one partition's owner. No answer shows what a crash could undo."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter
from typing import Any, cast

from tekhen.disk import files
from tekhen.formats import ids
from tekhen.formats.events import (
    Advanced,
    AttemptStarted,
    MessageEvent,
    NotesDelivered,
    Proposal,
    RetryNowRequested,
    RetryRequested,
    ScheduleRequested,
    StubAnswered,
    Submitted,
    UnpauseRequested,
    UpgradeRequested,
    Verdict,
    VerdictCode,
)
from tekhen.formats.fold import attempts, chains, deleting, retries
from tekhen.formats.rows import Execution
from tekhen.processor import overview, searches
from tekhen.processor.context import PartitionContext
from tekhen.processor.deleting.deleter import Deleter
from tekhen.processor.duties.control_copier import ControlCopier
from tekhen.processor.duties.leases import HOLD_S, Leases
from tekhen.processor.duties.note_sender import NoteSender
from tekhen.processor.duties.tasks import Tasks
from tekhen.processor.erasure.eraser import Eraser
from tekhen.processor.jobs.coordinator import JobCoordinator
from tekhen.processor.jobs.parts import JobParts
from tekhen.processor.long_polls import LongPolls
from tekhen.processor.observer import Observer
from tekhen.processor.retrying.planner import RetryPlanner
from tekhen.processor.watchers import TreeWatchers, Watchers
from tekhen.processor.workflows.backlog import Backlog
from tekhen.processor.workflows.lane_pool import LanePool
from tekhen.protocol.errors import Moved, Unavailable
from tekhen.protocol.local import OnOutcome
from tekhen.protocol.queries import (
    AddToAudit,
    AdvanceJob,
    Answer,
    AwaitChanges,
    AwaitControlRecord,
    AwaitExecution,
    AwaitLogs,
    AwaitState,
    AwaitTasks,
    ChangeJob,
    ClaimTasks,
    Compact,
    CountAhead,
    CountByDeployment,
    CountMatches,
    DeleteTrees,
    FindCurrentId,
    FindUnfinished,
    HoldLeases,
    HoldTask,
    ListAudit,
    ListDeploymentsInUse,
    ListExecutions,
    ListJobs,
    ListMessages,
    MarkLetters,
    MeasureState,
    PlanRetry,
    Progress,
    Query,
    ReadBacklogRoom,
    ReadExecution,
    ReadExternalQueues,
    ReadFigures,
    ReadJob,
    ReadLetterMarks,
    ReadLogs,
    ReadProgress,
    ReadState,
    ReadTimeline,
    ReadTombstone,
    TakeErasureStep,
)
from tekhen.store import audit, letter_marks, limiters, lists, messages, raw, reads, timeline

_ANSWER_WITHIN_S = 8.0
_OVERTAKEN = Verdict(VerdictCode.STALE, "that offer has been taken or withdrawn")
_LOG_IS_SILENT = "the log did not answer in time"
_MayQueue = (
    Submitted | ScheduleRequested | MessageEvent | RetryRequested | RetryNowRequested | UnpauseRequested
)


@asynccontextmanager
async def _in_time(otherwise: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_ANSWER_WITHIN_S):
            yield
    except TimeoutError:
        raise Unavailable(otherwise) from None


class Responder:
    def __init__(
        self,
        context: PartitionContext,
        copier: ControlCopier,
        backlog: Backlog,
        leases: Leases,
        tasks: Tasks,
        planner: RetryPlanner,
        jobs: JobCoordinator,
        job_parts: JobParts,
        deleter: Deleter,
        eraser: Eraser,
        notes: NoteSender,
        observer: Observer,
        lanes: LanePool,
    ) -> None:
        self.is_in_charge = False  # It has caught up, and has not left.
        self.has_caught_up_or_left = asyncio.Event()
        self.watchers = Watchers()
        self.tree_watchers = TreeWatchers()
        self._long_polls = LongPolls(
            context.store, self.watchers, self.tree_watchers, self._wait_until_in_charge, self._catch_up
        )
        self._store = context.store
        self._proposals = context.proposals
        self._tasks = context.tasks
        self._copier = copier
        self._backlog = backlog
        self._leases = leases
        self._outside_tasks = tasks
        self._planner = planner
        self._jobs = jobs
        self._job_parts = job_parts
        self._deleter = deleter
        self._eraser = eraser
        self._notes = notes
        self._observer = observer
        self._begin_ahead = partial(lanes.begin_ahead, context, backlog)

    def take_charge(self) -> None:
        self.is_in_charge = True
        self.has_caught_up_or_left.set()

    def leave(self) -> None:
        self.is_in_charge = False
        self.has_caught_up_or_left.set()
        self.watchers.abandon()
        self.tree_watchers.abandon()
        self._outside_tasks.abandon()

    async def propose(self, event: Proposal) -> Verdict:
        outcome: asyncio.Future[Verdict | Exception] = asyncio.get_running_loop().create_future()
        async with _in_time(_LOG_IS_SILENT):
            await self._wait_until_in_charge()
            if isinstance(
                event, Submitted | StubAnswered | MessageEvent | UpgradeRequested | Advanced | NotesDelivered
            ):
                await self._copier.copy_new()
                await self._wait_until_in_charge()
            self.propose_now(event, lambda given: None if outcome.done() else outcome.set_result(given))
            verdict = await outcome
            if isinstance(verdict, Exception):
                raise verdict
            if isinstance(event, _MayQueue) and verdict.succeeded:
                await self._wait_until_queued(verdict.execution_id or event.id)
        return verdict

    async def _wait_until_queued(self, run_id: str) -> None:
        """So the order of acknowledgements is that of a limit's queue. A next owner is asked again."""
        if not self._store.indexes.waiting_size:
            return
        if not self.is_in_charge:
            raise Moved("this node no longer owns the partition", maybe_appended=True)
        if (run := self._store.last_run(run_id)) is not None and run.waits_at is not None:
            await self._while_owner(partial(self._notes.until_delivered, run))

    def propose_now(self, event: Proposal, on_outcome: OnOutcome) -> None:
        """Call it only while in charge."""

        def measure(outcome: Verdict | Exception) -> None:
            if isinstance(outcome, Verdict):
                self._observer.commits.add(perf_counter() - began_s)
            on_outcome(outcome)

        if isinstance(event, AttemptStarted) and self._is_overtaken(event):
            on_outcome(_OVERTAKEN)
        elif not isinstance(event, NotesDelivered) and (refusal := self._backlog.refusal(event)):
            on_outcome(refusal)
        else:
            began_s = perf_counter()
            append = partial(self._proposals.add_for_outside, event, measure)
            if not (isinstance(event, Submitted) and self._begin_ahead(event, append)):
                append()

    def propose_start_ahead(self, start: AttemptStarted, on_outcome: OnOutcome) -> None:
        """As `propose_now`, but the verdict does not wait until it is durable."""
        if self._is_overtaken(start):
            on_outcome(_OVERTAKEN)
        else:
            self._proposals.add(start, on_outcome)

    async def _wait_until_in_charge(self) -> None:
        await self.has_caught_up_or_left.wait()
        if not self.is_in_charge:
            raise Moved("this node no longer owns the partition", maybe_appended=False)

    def _is_overtaken(self, event: AttemptStarted) -> bool:
        """Keeps repeated offers out of the log. Versions only grow, so the fold would say the same."""
        activity = self._store.execution(event.id)
        return (
            activity is not None
            and activity.version > event.version
            and not attempts.holds_lock(activity, event.run.run_id)
        )

    async def ask(self, query: Query[Answer]) -> Answer:
        cache = self._store.cache
        if isinstance(query, ReadProgress) and (self.is_in_charge or not self.has_caught_up_or_left.is_set()):
            return cast("Answer", Progress(cache.next_offset, self.is_in_charge))
        if not self.is_in_charge or self._needs_every_record(query):
            await self._catch_up(query)
        answer = await self._answer(query)
        if not cache.stream.is_durable(cache.next_offset):
            async with _in_time(_LOG_IS_SILENT):
                await cache.stream.wait_durable(cache.next_offset)
        return cast("Answer", answer)

    def _needs_every_record(self, query: Query[Any]) -> bool:
        """Leases go on while the log is away. A result is final, so the wait for it can begin at once."""
        if isinstance(query, AwaitExecution) and query.seen is None and not query.until_delivered:
            return self._store.last_run(query.id) is None
        if isinstance(query, HoldTask):
            return attempts.must_stop(self._store.execution(query.id), query.run_id)
        if isinstance(query, AwaitTasks):
            return not query.timeout_ms
        return not isinstance(query, HoldLeases)

    async def _catch_up(self, query: Query[Any]) -> None:
        async with _in_time("the partition is still catching up with its log"):
            await self._wait_until_in_charge()
            await self._store.cache.catch_up()
            if isinstance(query, AwaitControlRecord):
                await self._copier.copy_through(query.control_offset)
        await self._wait_until_in_charge()

    async def _answer(self, query: Query[Any]) -> object:
        store = self._store
        match query:
            case ReadExecution():
                execution = store.last_run(query.id) if query.of_last_run else store.execution(query.id)
                return execution and reads.execution_view(store, execution, query)
            case AwaitExecution():
                return await self._long_polls.execution(query)
            case AwaitChanges():
                return await self._long_polls.changes(query)
            case AwaitLogs():
                return await self._long_polls.logs(query)
            case AwaitState():
                return await self._long_polls.state(query)
            case HoldLeases():
                return await self._hold_leases(query)
            case AwaitTasks():
                return await self._await_tasks(query)
            case ClaimTasks():
                async with _in_time(_LOG_IS_SILENT):
                    return await self._outside_tasks.claim(query)
            case HoldTask():
                return self._hold_task(query)
            case AwaitControlRecord():
                return True
            case FindCurrentId():
                if ids.is_top_level_id(query.id):
                    newest = chains.newest(store.state(), query.id)
                    return newest.id if newest else query.id
                return query.id if store.tombstone(query.id) else retries.current_id(store.state(), query.id)
            case FindUnfinished():
                going_on = deleting.first_unfinished(store.state(), query.id)
                return going_on and going_on.id
            case PlanRetry():
                return await self._while_owner(partial(self._planner.plan_if_stored, query.id, query.start))
            case ListMessages():
                return messages.page(store, query)
            case ReadBacklogRoom():
                return self._backlog.room_for_topics()
            case CountAhead():
                return limiters.ahead(store, query.limiter_id, query.ticket)
            case ReadTombstone():
                return store.tombstone(query.id)
            case DeleteTrees():
                async with _in_time(_LOG_IS_SILENT):
                    return await self._while_owner(partial(self._deleter.delete, query))
            case ChangeJob() | MarkLetters() | AddToAudit():
                async with _in_time(_LOG_IS_SILENT):
                    return await self._proposals.append_for_outside(query.event)
            case Compact() | TakeErasureStep():
                return await self._eraser.answer(query)
            case ReadLetterMarks():
                return letter_marks.read(store, query)
            case AdvanceJob():
                return await self._job_parts.advance(query)
            case ReadJob():
                return self._jobs.read(query.job_id)
        store.flush()  # The rest scan many ranges, and each would have to search the write buffer.
        match query:
            case ListExecutions() if query.labels or query.id_suffix:
                return await self._while_owner(partial(searches.list_executions, store, query))
            case CountByDeployment() if query.labels:
                return await self._while_owner(partial(searches.count_executions, store, query))
            case ListExecutions():
                return lists.list_executions(store, query)
            case CountByDeployment():
                return lists.count_executions(store, query)
            case ReadFigures():
                return await self._while_owner(partial(overview.read_figures, store, query))
            case ReadExternalQueues():
                return overview.external_queues(store)
            case ListDeploymentsInUse():
                return lists.deployments_in_use(store)
            case CountMatches():
                return await self._while_owner(partial(self._job_parts.count, query.filter))
            case MeasureState():
                return files.size_of(store.rocks.folder)
            case ListJobs():
                return self._jobs.newest(query)
            case ListAudit():
                return audit.page(store, query)
            case ReadLogs():
                return reads.log_lines(store, query)
            case ReadState():
                return raw.state_page(store, query)
            case ReadTimeline():
                return timeline.page(store, query)
        raise TypeError(f"no such query: {query}")

    async def _while_owner(self, read: Callable[[], Awaitable[object]]) -> object:
        """For a read that takes breaks. As a task of the owner, it is ended before the store is closed."""

        async def outcome() -> object:
            try:
                return await read()
            except Exception as error:  # It is the caller's, and must not end the partition.
                return error

        task = self._tasks.create_task(outcome())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise Moved("this node no longer owns the partition", maybe_appended=False)
        if isinstance(answer := task.result(), Exception):
            raise answer
        return answer

    async def _hold_leases(self, query: HoldLeases) -> frozenset[str]:
        if refused := self._renew(query):
            return refused
        run_ids = dict(query.runs)

        def is_news_to_its_worker(row: Execution) -> bool:
            return row.outcome not in ("ok", "err") and attempts.must_stop(row, run_ids[row.id])

        news = await self.watchers.wait_for_any(run_ids, is_news_to_its_worker, HOLD_S)
        return frozenset([run_ids[news.id]] if news else ())

    def _renew(self, query: HoldLeases) -> frozenset[str]:
        refused = set()
        for execution_id, run_id in query.runs:
            activity = self._store.execution(execution_id)
            if activity is None or attempts.must_stop(activity, run_id):
                refused.add(run_id)
            else:
                self._leases.renew(activity, run_id)
        return frozenset(refused)

    async def _await_tasks(self, query: AwaitTasks) -> bool:
        is_due = await self._outside_tasks.wait(query)
        await self._wait_until_in_charge()
        return is_due

    def _hold_task(self, query: HoldTask) -> bool | None:
        if (activity := self._store.execution(query.id)) is None:
            return None if self._store.tombstone(query.id) is None else False
        if attempts.holds_lock(activity, query.run_id):  # One that is cancelled may need time to stop.
            self._leases.renew(activity, query.run_id)
        return not attempts.must_stop(activity, query.run_id)
