"""The owner of one partition: folds its inbox, pays what the state is owed, and answers questions.

The fold and the lanes may be ahead of what is durable. Clients and workers hear of either only through
`propose` and `ask`, which wait for the log before they answer.
"""

import asyncio
import logging
from functools import partial
from time import perf_counter
from typing import Any, cast

from tekhen.formats.events import (
    Advanced,
    AttemptEnded,
    AttemptStarted,
    CloseContinued,
    Interrupted,
    StubAnswered,
    Submitted,
    TreeEvent,
    UpgradeRequested,
    Verdict,
    VerdictCode,
)
from tekhen.formats.fold import attempts
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.outputs import OUTPUT_TOPICS
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ACTIVATIONS
from tekhen.log.streams import Log
from tekhen.processor.duties.clock_watch import ClockWatch
from tekhen.processor.duties.crons import Crons, activation_event
from tekhen.processor.duties.early_answers import EarlyAnswerSweep
from tekhen.processor.duties.leases import HOLD_S, Leases
from tekhen.processor.duties.offering import Offering
from tekhen.processor.duties.publisher import Publisher
from tekhen.processor.duties.request_sender import RequestSender
from tekhen.processor.duties.task_queue import TaskQueue
from tekhen.processor.duties.timers import Timers
from tekhen.processor.inbox import Inbox
from tekhen.processor.observer import Observer
from tekhen.processor.watchers import Watchers
from tekhen.processor.workflows.backlog import Backlog
from tekhen.processor.workflows.lane_pool import Workflows
from tekhen.processor.workflows.session import Home
from tekhen.protocol.errors import Moved, Unavailable
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import (
    Answer,
    AwaitActivation,
    AwaitExecution,
    CountByDeployment,
    ExecutionView,
    HoldLease,
    ListExecutions,
    Progress,
    Query,
    ReadExecution,
    ReadLogs,
    ReadProgress,
    ReadState,
    ReadTimeline,
)
from tekhen.protocol.retry import until_answered
from tekhen.registry.registry import Registry
from tekhen.store import lists, raw, reads, timeline
from tekhen.store.partition import Committed, PartitionStore

logger = logging.getLogger(__name__)

_ANSWER_WITHIN_S = 8.0
_ROWS_BETWEEN_BREAKS = 500


class Owner:
    def __init__(
        self,
        store: PartitionStore,
        registry: Registry,
        workflows: Workflows,
        log: Log,
        owners: Owners,
        cron_value_limit: int | None,
        observer: Observer,
        max_backlog: int,
    ) -> None:
        self.in_charge = asyncio.Event()  # set once it has caught up and may act
        self._store = store
        self._observer = observer
        self._registry = registry
        self._workflows = workflows
        self._inbox = Inbox(store, self._act_on)
        self._errands = TaskQueue()
        self._backlog = Backlog(store, max_backlog, log.partitions, self._pay)
        self._home = Home(store, self._inbox, self._errands, self._backlog)
        self._courier = RequestSender(self._inbox, owners)
        self._crons = (
            None
            if cron_value_limit is None
            else Crons(store, self._inbox, self._errands, cron_value_limit, log.clock)
        )
        self._timers = Timers(store, self._inbox, log.clock)
        self._clock_watch = ClockWatch(store, self._inbox, log.clock)
        self._early_answers = EarlyAnswerSweep(store, self._inbox, self._errands)
        self._offering = Offering(log.offers)
        self._leases = Leases(self._inbox)
        self._watchers = Watchers()
        self._publishers = {
            topic: Publisher(topic, store, self._inbox, log.outlet) for topic in OUTPUT_TOPICS if log.outlet
        }
        self._workers_survive = log.is_shared  # Otherwise, attempts found running are known to be dead.
        self._activations_copied = 0
        self._has_left = False

    @property
    def store(self) -> PartitionStore:
        return self._store

    async def serve(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._inbox.serve())
                await until_answered(self._store.cache.catch_up)
                await self._copy_activations()
                await self._take_charge()
                for duty in (self._timers, self._offering, self._leases, self._errands, self._courier):
                    tasks.create_task(duty.serve())
                for watch in (self._backlog, self._clock_watch, self._early_answers):
                    tasks.create_task(watch.serve())
                for publisher in self._publishers.values():
                    tasks.create_task(publisher.serve())
                while True:
                    await self._copy_activations()
                    await self._registry.wait_for_change()
        finally:
            self._has_left = True
            self.in_charge.set()  # so that those who wait for it find out
            self._inbox.abandon()
            self._workflows.leave(self._home)
            self._watchers.abandon()

    async def _copy_activations(self) -> None:
        while (count := self._activations_copied) < len(self._registry.activations):
            activation = self._registry.activations[count]
            if self._store.get(ACTIVATIONS, ACTIVATIONS.numbered("", activation.control_offset)) is None:
                await self._inbox.insist(activation_event(activation))
            self._activations_copied = max(self._activations_copied, count + 1)

    async def _take_charge(self) -> None:
        """While catching up nothing was sent, so all that is owed is now derived from the state."""
        if not self._workers_survive:
            interrupted = Interrupted("the server stopped", lost=True)
            ended = [
                AttemptEnded(id_, run.run_id, interrupted) for id_, run in self._store.running_attempts()
            ]
            await asyncio.gather(*map(self._inbox.insist, ended))
        self.in_charge.set()
        self._inbox.observer = self._observer
        if self._workers_survive:
            number, offset = self._store.number, self._store.cache.next_offset
            logger.info("In charge of partition %d at offset %d", number, offset, extra={"partition": number})
        for request in self._store.unanswered_requests():
            self._courier.send(request)
        for count, execution_id in enumerate(self._store.ids_that_may_be_owed(), 1):
            execution = self._store.execution(execution_id)
            if execution is not None:
                self._pay(execution)
            if count % _ROWS_BETWEEN_BREAKS == 0:
                await asyncio.sleep(0)

    def _act_on(self, committed: Committed) -> None:
        if not self.in_charge.is_set():
            return
        self._observer.committed(self._store, committed)
        for execution in committed.executions:
            self._pay(execution)
            self._watchers.notify(execution)
        for request in committed.requests:
            self._courier.send(request)
        for topic in committed.output_topics:
            self._publishers[topic].wake()
        if committed.has_activation and self._crons:
            self._crons.follow_all()
        if committed.has_early_answers:
            self._early_answers.note(committed.executions)
        if committed.timers_us:
            self._timers.note(min(committed.timers_us))

    def _pay(self, execution: Execution) -> None:
        effect = owed(execution)
        if execution.kind == "workflow":
            if not self._backlog.keeps(execution):
                self._workflows.follow(self._home, execution)
            if effect is Effect.CONTINUE_CLOSE:
                event = CloseContinued(execution.id)
                self._errands.add(event, partial(self._inbox.insist, event))
        elif execution.kind == "cron" and self._crons:
            self._crons.follow(execution)
        elif execution.kind in ("activity", "webhook"):
            if effect is Effect.OFFER_ATTEMPT:
                self._offering.offer(execution)
            else:
                self._offering.withdraw(execution)
            if effect is Effect.WATCH_LEASE and execution.run is not None:
                self._leases.renew(execution.id, execution.run.run_id)  # Log lines are a sign of life too.
            else:
                self._leases.drop(execution.id)

    def is_idle(self) -> bool:
        """Whether only a timer or somebody outside can make anything happen."""
        rows = map(self._store.execution, self._store.ids_that_may_be_owed())
        busy = [row.kind for row in rows if row and row.kind != "cron" and owed(row)]
        if self._errands.is_busy or self._store.unanswered_requests():
            return False
        return all(kind == "webhook" for kind in busy) and len(busy) <= self.results_awaited()

    def results_awaited(self) -> int:
        """A handler that watches its own row is only holding its lease."""
        rows = map(self._store.execution, self._watchers.awaited_ids())
        return sum(1 for row in rows if row and row.kind != "webhook")

    def next_timer_ms(self) -> int | None:
        return next(((due_us + 999) // 1000 for due_us, _ in self._store.timers(0, 2**63)), None)

    def notice_clock(self) -> None:
        self._timers.wake()

    async def propose(self, event: TreeEvent) -> Verdict:
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                await self._wait_until_in_charge()
                if isinstance(event, Submitted | StubAnswered | UpgradeRequested | Advanced):
                    await self._copy_activations()
                elif isinstance(event, AttemptStarted) and self._is_overtaken(event):
                    return Verdict(VerdictCode.STALE, "that offer has been taken or withdrawn")
                if refusal := self._backlog.refusal(event):
                    return refusal
                began = perf_counter()
                verdict = await self._inbox.propose(event)
                await self._store.cache.settle()
                self._observer.commits.add(perf_counter() - began)
                return verdict
        except TimeoutError:
            raise Unavailable("the log did not answer in time") from None

    async def _wait_until_in_charge(self) -> None:
        await self.in_charge.wait()
        if self._has_left:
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
        if isinstance(query, ReadProgress) and not self._has_left:
            return cast("Answer", Progress(self._store.cache.next_offset, self.in_charge.is_set()))
        if not self.in_charge.is_set() or self._has_left or self._needs_every_record(query):
            await self._catch_up(query)
        answer = await self._answer(query)
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                await self._store.cache.settle()
        except TimeoutError:
            raise Unavailable("the log did not answer in time") from None
        return cast("Answer", answer)

    def _needs_every_record(self, query: Query[Any]) -> bool:
        """Leases go on while the log is away. A result is final, so the wait for it can begin at once."""
        if isinstance(query, AwaitExecution) and query.after_revision is None and not query.until_delivered:
            return self._store.execution(query.id) is None
        return not isinstance(query, HoldLease)

    async def _catch_up(self, query: Query[Any]) -> None:
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                await self._wait_until_in_charge()
                await self._store.cache.catch_up()
                if isinstance(query, AwaitActivation):
                    await self._registry.wait_for_activation(query.control_offset)
                    await self._copy_activations()
        except TimeoutError:
            raise Unavailable("the partition is still catching up with its log") from None
        await self._wait_until_in_charge()

    async def _answer(self, query: Query[Any]) -> object:
        match query:
            case ReadExecution():
                execution = self._store.execution(query.id)
                return execution and reads.snapshot(self._store, execution, query)
            case AwaitExecution():
                return await self._await_execution(query)
            case AwaitActivation():
                return True
            case ListExecutions():
                return lists.list_executions(self._store, query)
            case CountByDeployment():
                return lists.count_executions(self._store, query)
            case ReadLogs():
                return reads.log_lines(self._store, query)
            case ReadState():
                return raw.state_page(self._store, query)
            case ReadTimeline():
                return timeline.page(self._store, query)
            case HoldLease():
                return await self._hold_lease(query)
        raise TypeError(f"no such query: {query}")

    async def _await_execution(self, query: AwaitExecution) -> ExecutionView | None:
        def is_news(execution: Execution) -> bool:
            moved_on = query.after_revision is not None and execution.revision > query.after_revision
            delivered = query.until_delivered and not execution.requests_out
            return moved_on or delivered or execution.phase == "finished"

        current = self._store.execution(query.id)
        if current is None:
            return None
        news = await self._watchers.wait(current, is_news, query.timeout_ms / 1000)
        if news is None:
            await self._catch_up(query)
        return reads.snapshot(self._store, news or self._store.execution(query.id) or current)

    async def _hold_lease(self, query: HoldLease) -> bool:
        def must_stop(activity: Execution) -> bool:
            return activity.cancelling or not attempts.holds_lock(activity, query.run_id)

        current = self._store.execution(query.id)
        if current is None or must_stop(current):
            return False
        self._leases.renew(query.id, query.run_id)
        return await self._watchers.wait(current, must_stop, HOLD_S) is None
