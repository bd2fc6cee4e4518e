"""The owner of one partition: a replica that also does what the state is owed.

The fold and the lanes may be ahead of what is durable. Clients and workers hear of either only once the log
has caught up.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from msgspec.structs import replace

from tekhen.config.settings import Gc
from tekhen.formats.events import AttemptEnded, CloseContinued, Interrupted, RetryContinued
from tekhen.formats.fold import ownership
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.outputs import OUTPUT_TOPICS, OutputTopic
from tekhen.formats.rows import Execution
from tekhen.log.streams import Log
from tekhen.processor.context import PartitionContext
from tekhen.processor.deleting.deleter import Deleter
from tekhen.processor.deleting.removals import Removals
from tekhen.processor.deleting.sweep import Sweep
from tekhen.processor.duties.clock_watch import ClockWatch
from tekhen.processor.duties.control_copier import ControlCopier
from tekhen.processor.duties.crons import Crons
from tekhen.processor.duties.early_answers import EarlyAnswerSweep
from tekhen.processor.duties.leases import Leases
from tekhen.processor.duties.limit_review import LimitReview
from tekhen.processor.duties.note_sender import NoteSender
from tekhen.processor.duties.offering import Offering
from tekhen.processor.duties.publisher import Pace, Publisher
from tekhen.processor.duties.request_sender import RequestSender
from tekhen.processor.duties.snapshots import Snapshots, Snapshotting
from tekhen.processor.duties.tasks import Tasks
from tekhen.processor.duties.timers import Timers
from tekhen.processor.erasure.eraser import Eraser
from tekhen.processor.jobs.coordinator import JobCoordinator
from tekhen.processor.jobs.parts import JobParts
from tekhen.processor.observer import Observer
from tekhen.processor.proposals import Proposals
from tekhen.processor.replica import Batch, Replica
from tekhen.processor.responder import Responder
from tekhen.processor.retrying.planner import RetryPlanner
from tekhen.processor.workflows.backlog import Backlog
from tekhen.processor.workflows.lane_pool import LanePool
from tekhen.protocol.local import LocalWorker
from tekhen.protocol.owners import Owners
from tekhen.registry.registry import Registry
from tekhen.scheduling.cancelling import gather
from tekhen.scheduling.scheduler import Scheduler

logger = logging.getLogger(__name__)

_ROWS_BETWEEN_BREAKS = 500


@dataclass(frozen=True)
class Shared:
    """What all the owners of one node use."""

    log: Log
    registry: Registry
    lanes: LanePool
    observer: Observer
    cron_value_limit: int | None  # of the executions that crons start. With None, no cron fires.
    max_backlog: int
    snapshotting: Snapshotting
    gc: Gc
    paces: dict[OutputTopic, Pace] = field(
        default_factory=lambda: {each: Pace(each) for each in OUTPUT_TOPICS}
    )


class Owner:
    def __init__(self, replica: Replica, shared: Shared, owners: Owners, worker: LocalWorker | None) -> None:
        log = shared.log
        self.store = store = replica.store
        self._shared = shared
        self._scheduler = Scheduler()
        self._replica = replica
        self.proposals = Proposals(store.cache.stream, self._scheduler)
        self._context = context = PartitionContext(
            store, self.proposals, self._scheduler, asyncio.TaskGroup(), log.clock, worker
        )
        self._copier = ControlCopier(context, shared.registry)
        self.backlog = Backlog(context, shared.max_backlog, log.partitions, self._dispatch_execution)
        self.timers = Timers(context)
        self.snapshots = Snapshots(context, log.snapshots(store.number), shared.snapshotting)
        self._offering = Offering(self._scheduler, log.offers)
        self._leases = Leases(context, shared.observer)
        self._tasks = Tasks(context)
        self.crons = Crons(context, owners, shared.cron_value_limit)
        self._early_answers = EarlyAnswerSweep(context)
        self._requests = RequestSender(self.proposals, owners)
        self._notes = NoteSender(context, owners)
        self._limit_review = LimitReview(context)
        self._publishers = {
            topic: Publisher(topic, store, self.proposals, log.outlet, shared.paces[topic])
            for topic in OUTPUT_TOPICS
            if log.outlet
        }
        planner = RetryPlanner(store, shared.registry, shared.lanes.sandbox)
        self._jobs = JobCoordinator(context, owners)
        tombstone_ms = shared.gc.tombstone_max_age.total_ms
        job_parts = JobParts(context, planner, self.backlog, tombstone_ms)
        deleter = Deleter(context, tombstone_ms)
        self._removals = Removals(context)
        self._sweep = Sweep(context, shared.gc, deleter, owners)
        self._eraser = Eraser(context, self.snapshots, shared.snapshotting.turn, log, owners)
        self.responder = Responder(
            context,
            self._copier,
            self.backlog,
            self._leases,
            self._tasks,
            planner,
            self._jobs,
            job_parts,
            deleter,
            self._eraser,
            self._notes,
            shared.observer,
            shared.lanes,
        )

    async def serve(self) -> None:
        """Call it while the replica is following its inbox."""
        self._replica.attach(self._scheduler)
        try:
            async with self._context.tasks as tasks:
                tasks.create_task(self._take_charge())
                try:
                    await self._loop()
                finally:
                    self.responder.leave()  # Stopping takes a while, and no task can be started meanwhile.
        finally:
            self.responder.leave()
            self._shared.lanes.leave(self._context)  # First, since a session may hold a client's submission.
            self.proposals.abandon()
            self._scheduler.close()

    async def _loop(self) -> None:
        while True:
            await self._scheduler.wait()
            # 1. Append what lanes have asked for, and what has fallen due.
            self._scheduler.run_pending()
            # 2. Take records from the log, fold them, and write the rows that changed.
            batch = self._replica.fold_next()
            if batch is not None:
                self.proposals.take_verdicts(batch.verdicts, self.store.cache.next_offset)
            # 3. Give clients and workers the verdicts that are durable by now.
            self.proposals.release_durable()
            # 4. Do what the changed rows are owed. While catching up, this is a replica alone.
            if batch is not None and self.responder.is_in_charge:
                self._dispatch(batch)
            self._scheduler.run_pending()
            await self._replica.flush_if_full()

    def _dispatch(self, batch: Batch) -> None:
        changes = batch.changes
        self._shared.observer.folded(self.store, batch)
        if changes.has_function_pauses:
            self._offering.withdraw_functions(self.store.function_pauses.covers)
            self._tasks.withdraw_functions(self.store.function_pauses.covers)
            self._context.tasks.create_task(self._dispatch_all(self.store.ids_waiting_for_a_turn()))
        for execution in changes.executions:
            self._dispatch_execution(execution)
            self.responder.watchers.notify(execution)
        for execution in changes.removed_unfinished:  # Its lane, offer or lease must end all the same.
            self._dispatch_execution(ended := replace(execution, phase="finished"))
            self.responder.watchers.notify(ended)
        self.responder.tree_watchers.notify(changes)
        if changes.has_removals:
            self._removals.wake()
        for request in changes.requests:
            self._requests.send(request)
        for target in changes.note_targets:
            self._notes.wake(target)
        if changes.has_activation or changes.has_function_pauses:
            self._limit_review.wake()
        for job in changes.jobs:
            self._jobs.follow(job)
        for topic in changes.output_topics:
            self._publishers[topic].wake()
        if changes.has_activation:
            self.crons.follow_all()
        if changes.has_early_answers:
            self._early_answers.note(changes.executions)
        if changes.timers_us:
            self.timers.note(min(changes.timers_us))

    def _dispatch_execution(self, execution: Execution) -> None:
        effect = owed(execution)
        if execution.kind == "workflow":
            if not self.backlog.keeps(execution):
                self._shared.lanes.follow(self._context, self.backlog, execution)
            if effect is Effect.CONTINUE_CLOSE:
                self.proposals.add_unique(CloseContinued(execution.id))
            elif effect is Effect.CONTINUE_INHERITING:
                self.proposals.add_unique(RetryContinued(execution.id))
        elif execution.kind == "cron":
            self.crons.follow(execution)
        elif execution.kind in ("activity", "external", "webhook"):
            if execution.kind == "external":
                self._tasks.follow(execution)
            elif effect is Effect.OFFER_ATTEMPT and not self.store.waits_for_its_function(execution):
                self._offering.offer(execution)
            else:
                self._offering.withdraw(execution)
            if effect is Effect.WATCH_LEASE and execution.run is not None:
                self._leases.renew(execution, execution.run.run_id)  # Log lines renew it too.
                if execution.cancelling and self._context.worker is not None:
                    self._context.worker.stop_attempt(execution.run.run_id)
            else:
                self._leases.drop(execution.id)

    async def _take_charge(self) -> None:
        """While catching up nothing was sent, so all that is owed is now derived from the state."""
        store, tasks = self.store, self._context.tasks
        await self._replica.catch_up()
        self._leases.owner = ownership.current(store.state()).node
        await self._copier.copy_new()
        if self._shared.log.is_shared:
            number, offset = store.number, store.cache.next_offset
            logger.info("In charge of partition %d at offset %d", number, offset, extra={"partition": number})
        else:  # Only an outside worker can have outlived this process.
            lost = Interrupted("the server stopped", lost=True)
            ended = [AttemptEnded(id_, run.run_id, lost) for id_, run in store.running_attempts()]
            await gather(*map(self.proposals.append_with_retry, ended))
        self.responder.take_charge()
        tasks.create_task(self._copier.serve())
        tasks.create_task(self._requests.serve())
        tasks.create_task(self.snapshots.serve())
        tasks.create_task(self._removals.serve())
        tasks.create_task(self._eraser.serve())
        tasks.create_task(self._sweep.serve())
        for publisher in self._publishers.values():
            tasks.create_task(publisher.serve())
        for duty in (self.timers, self._early_answers, ClockWatch(self._context)):
            self._scheduler.call_soon(duty.run)
        self._jobs.follow_all()
        self._notes.wake_all()
        self._limit_review.wake()
        for request in store.unanswered_requests():
            self._requests.send(request)
        await self._dispatch_all(store.ids_that_may_be_owed())

    async def _dispatch_all(self, execution_ids: list[str]) -> None:
        for count, execution_id in enumerate(execution_ids, 1):
            if (execution := self.store.execution(execution_id)) is not None:
                self._dispatch_execution(execution)
            if count % _ROWS_BETWEEN_BREAKS == 0:
                await asyncio.sleep(0)
