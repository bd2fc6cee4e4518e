"""One session of a workflow in a lane: replay it, then pass its decisions to the log and responses back.

    PREPARING ─▶ RUNNING ─▶ DECIDING ─▶ WAITING ─▶ RUNNING ─▶ …

A session can end in any phase. If the workflow can still run, it then gets a new one.

A result from this node's worker goes straight to the parked lane. On Kafka it is appended along with the
decision that follows from it, so that a step takes one round trip to the log. A submission is held for the
first decision in the same way, on either log.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Protocol

from msgspec import json
from msgspec.structs import replace

from tekhen.deployment.model import Deployment
from tekhen.formats import history, ids
from tekhen.formats.events import AttemptStarted, Crashed, Decided, Interrupted, SeenResponse, Verdict
from tekhen.formats.fold import seen_responses, upgrades
from tekhen.formats.fold.code_choice import for_next_run
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ENTRIES, RESPONSES
from tekhen.formats.values import Run
from tekhen.processor.context import PartitionContext
from tekhen.processor.workflows.arrivals import Arrival
from tekhen.processor.workflows.backlog import Backlog
from tekhen.processor.workflows.upgrading import try_active_code
from tekhen.protocol.local import Success
from tekhen.protocol.offers import Offer
from tekhen.protocol.retry import until_answered
from tekhen.protocol.sequences import appended
from tekhen.registry.control_state import DeploymentDeleted
from tekhen.registry.registry import Registry
from tekhen.sandbox.jobs import WorkflowJob, Yield
from tekhen.sandbox.server.supervisor import Sandbox, WorkflowLane

# A workflow that computes for longer than this shows as locked before it has decided anything.
_SHOW_AS_RUNNING_S = 0.25
_LONG_COMPUTATION_S = 2.0
# Each empty poll is history, so a workflow that does nothing else is slowed down more and more.
_FIRST_POLLING_PAUSE_S = 0.005
_POLLING_PAUSE_GROWTH = 1.1
_LONGEST_POLLING_PAUSE_S = 2.0
# Keeps a sandbox that cannot run anything from being asked in a tight loop.
_PAUSE_AFTER_INTERRUPTION_S = 0.05
# A result waits this long for the decision that follows from it, and is then appended alone.
_HOLD_RESULT_S = 0.02
_HOLD_SUBMISSION_S = 0.005  # Its client waits meanwhile.
# A workflow schedules no faster than its requests are delivered.
_REQUESTS_OUT = 1024
_CLOSING = frozenset({history.CloseJoinSet, history.ContinueAsNew})


class _Phase(Enum):
    PREPARING = auto()  # A task loads the deployment, or tries an upgrade. Most sessions need neither.
    RUNNING = auto()  # The lane computes.
    DECIDING = auto()  # Its decision is on its way through the log.
    WAITING = auto()  # The lane is parked until the workflow can go on.
    ENDED = auto()


class Pool(Protocol):
    """What a session needs of the `LanePool`."""

    sandbox: Sandbox
    registry: Registry

    def keeps_lane(self, session: "WorkflowSession") -> bool: ...

    def note_long_computation(self, session: "WorkflowSession") -> None: ...

    def evict(self, session: "WorkflowSession") -> None: ...

    def release(self, session: "WorkflowSession") -> None: ...


class WorkflowSession:
    _lane: WorkflowLane
    _deployment: Deployment

    def __init__(
        self, pool: Pool, context: PartitionContext, backlog: Backlog, workflow: Execution, run: Run
    ) -> None:
        self.context = context
        self.backlog = backlog
        self.workflow = workflow  # as last committed
        self.is_runnable = owed(workflow) is Effect.RUN_WORKFLOW
        self.began_s = time.monotonic()
        self._pool = pool
        self._scheduler = context.scheduler
        self._run = run
        self._phase = _Phase.PREPARING
        self._preparation: asyncio.Task[None] | None = None
        self._deployment_id = for_next_run(context.store.state(), workflow).deployment_id
        self._head = self._proposed_head = workflow.head
        self._yielded = Yield(())
        self._verdict: Verdict | None = None
        self._responses_delivered = 0
        self._polling_pause_s = _FIRST_POLLING_PAUSE_S
        self._is_pausing = False
        self._seen: SeenResponse | None = None  # until the next decision
        self._held: Callable[[], None] | None = None  # appends what has been seen
        self._arrival: Arrival | None = None  # until the workflow has a row
        self._scheduler.call_soon(self._advance)

    @property
    def has_row(self) -> bool:
        return self._arrival is None

    def begin_ahead(self, arrival: Arrival) -> None:
        self._arrival, self._held = arrival, arrival.append
        self._seen = seen_responses.describe_creation(arrival.workflow, arrival.created)
        self._scheduler.call_within(_HOLD_SUBMISSION_S, self._append_held)

    def follow(self, workflow: Execution) -> bool:
        """Takes note of a committed change. False if the lane is of no more use."""
        self.workflow, self.is_runnable = workflow, owed(workflow) is Effect.RUN_WORKFLOW
        self._arrival = None
        if workflow.paused or workflow.ending or workflow.head not in (self._head, self._proposed_head):
            return False
        if self._phase is _Phase.WAITING:
            self._scheduler.call_soon(self._advance)
        return True

    def resume_ahead(self, member: ids.Membership, success: Success) -> bool:
        """Only if no other response can come first, and the woken workflow could run at once."""
        workflow, store = self.workflow, self.context.store
        if self._phase is not _Phase.WAITING or self._is_pausing:
            return False
        if workflow.blocked_on != member.join_set or workflow.unconsumed != 1 or workflow.closing:
            return False
        if workflow.admission or workflow.requests_out > _REQUESTS_OUT:
            return False
        if upgrades.due(store.state(), _woken(workflow)):
            return False
        response = history.ChildFinished(member.join_set, member.number, success.ffqn, 0, success.result)
        self._seen, self._held = seen_responses.describe(workflow.responses + 1, response), success.append
        if self._held is not None:
            self._scheduler.call_within(_HOLD_RESULT_S, self._append_held)
        self._lane.resume(appended(self._deliver_responses(), RESPONSES.encode(response)), None)
        self._begin_running()
        return True

    def _append_held(self) -> None:
        if (append := self._held) is not None:
            self._held = None
            self._scheduler.cancel(self._append_held)
            append()

    def end(self) -> None:
        self._append_held()
        if self._phase is not _Phase.PREPARING:
            self._lane.evict()
        elif self._preparation is not None and self._preparation is not asyncio.current_task():
            self._preparation.cancel()
        self._phase = _Phase.ENDED
        for callback in (
            self._advance,
            self._show_as_running,
            self._compute_long,
            self._end_pause,
            self._evict,
        ):
            self._scheduler.cancel(callback)

    def _advance(self) -> None:
        """Runs in the owner's loop, whenever the lane, the log or the workflow's row has news."""
        if self._phase is _Phase.PREPARING:
            self._prepare()
        if self._phase is _Phase.RUNNING and (outcome := self._lane.poll()) is not None:
            self._decide(outcome)
        if self._phase is _Phase.DECIDING and self._verdict is not None:
            self._park(self._verdict)
        if self._phase is _Phase.WAITING:
            self._resume_if_able()

    def _prepare(self) -> None:
        deployment = self._pool.registry.loaded(self._deployment_id)
        if deployment is None or upgrades.due(self.context.store.state(), self.workflow):
            if self.has_row:
                self._preparation = self.context.tasks.create_task(self._load_or_upgrade())
            else:
                self._evict()
            return
        self._deployment = deployment
        self._lane = self._pool.sandbox.start_workflow(self._job(), self._wake)
        self._begin_running()

    async def _load_or_upgrade(self) -> None:
        try:
            await self._pool.registry.load(self._deployment_id)
            if not (target := upgrades.due(self.context.store.state(), self.workflow)):
                self._wake()
                return
            await try_active_code(
                self.context, self.workflow, target, self._pool.sandbox, self._pool.registry
            )
        except DeploymentDeleted:  # This node's rows are behind those that the deletion was decided on.
            await until_answered(self.context.store.cache.catch_up)
        self._evict()  # whatever came of it

    def _wake(self) -> None:
        self._scheduler.call_soon(self._advance)

    def _job(self) -> WorkflowJob:
        workflow = self.workflow
        entries = self.context.store.encoded(ENTRIES, workflow.id, 0, workflow.version)
        if self._arrival is not None:
            entries = [ENTRIES.encode(self._arrival.created)]
        return WorkflowJob(
            execution_id=workflow.known_as or workflow.id,
            deployment=self._deployment,
            ffqn=workflow.ffqn,
            params=json.decode(entries[0], type=history.Created).params,
            created_ms=workflow.created_us // 1000,
            value_limit=workflow.value_limit,
            history=entries,
            responses=self._deliver_responses(),
            lines_logged=workflow.lines_logged,
            format=workflow.format,
        )

    def _deliver_responses(self) -> Sequence[bytes]:
        self._responses_delivered = self.workflow.responses
        return self.context.store.encoded(RESPONSES, self.workflow.id, 1, self.workflow.responses)

    def _begin_running(self) -> None:
        self._phase = _Phase.RUNNING
        self._scheduler.call_within(_SHOW_AS_RUNNING_S, self._show_as_running)

    def _show_as_running(self) -> None:
        # Code that runs on what the log has refused may never decide, and nothing else would stop it.
        if self._seen and not seen_responses.is_logged(self.context.store.state(), self.workflow, self._seen):
            self._evict()
            return
        if self.workflow.phase == "pending":
            self.context.proposals.add(AttemptStarted(self.workflow.id, self.workflow.version, self._run))
        self._scheduler.call_within(_LONG_COMPUTATION_S - _SHOW_AS_RUNNING_S, self._compute_long)

    def _compute_long(self) -> None:
        self._pool.note_long_computation(self)

    def _decide(self, outcome: Yield | Crashed | Interrupted) -> None:
        self._phase, self._verdict = _Phase.DECIDING, None
        seen, self._seen = self._seen, None
        self._append_held()
        self._scheduler.cancel(self._show_as_running)
        self._scheduler.cancel(self._compute_long)
        if isinstance(outcome, Interrupted):
            self._scheduler.call_within(_PAUSE_AFTER_INTERRUPTION_S, self._evict)
            return
        if isinstance(outcome, Crashed):
            outcome = Yield((), outcome.failure, bug=outcome.failure.reason)
        self._yielded = yielded = outcome
        if self.backlog.hold(_woken(self.workflow) if seen else self.workflow, yielded):
            self._pool.release(self)
            return
        content = json.encode((self._head, self._run, yielded.commands, yielded.result, yielded.state))
        self._proposed_head = hashlib.blake2b(content, digest_size=12).hexdigest()
        decision = Decided(
            id=self.workflow.id,
            previous=self._head,
            digest=self._proposed_head,
            run=self._run,
            deployment_id=self._deployment_id,
            commands=yielded.commands,
            result=yielded.result,
            bug=yielded.bug,
            state=yielded.state,
            seen=seen,
        )
        self.context.proposals.add(decision, self._take_verdict)
        self._start_activities(yielded)

    def _start_activities(self, yielded: Yield) -> None:
        """A worker in this process appends their starts right behind the decision that creates them."""
        worker, pauses = self.context.worker, self.context.store.function_pauses
        may_cancel_them = yielded.result is not None or not _CLOSING.isdisjoint(map(type, yielded.commands))
        if worker is None or may_cancel_them:
            return
        for step in yielded.commands:
            if isinstance(step, history.ChildRequest) and step.refusal is None:
                function = self._deployment.functions.get(step.ffqn)
                if function is None or function.concurrency or function.rate:  # It may have to wait.
                    continue
                if function.kind == "activity" and not pauses.covers(step.ffqn):
                    child_id = ids.child_id(self.workflow.id, step.join_set, step.number)
                    worker.start_early(Offer(child_id, 0, step.ffqn, self._deployment_id))

    def _take_verdict(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._wake()

    def _park(self, verdict: Verdict) -> None:
        self._phase, self._head = _Phase.WAITING, self._proposed_head
        goes_on = verdict.succeeded and self.has_row and self._yielded.result is None
        if not (goes_on and self._pool.keeps_lane(self)):
            self._evict()
        elif _has_only_empty_polls(self._yielded):
            self._is_pausing = True
            self._scheduler.call_within(self._polling_pause_s, self._end_pause)
            self._polling_pause_s = min(
                self._polling_pause_s * _POLLING_PAUSE_GROWTH, _LONGEST_POLLING_PAUSE_S
            )
        else:
            self._polling_pause_s = _FIRST_POLLING_PAUSE_S

    def _end_pause(self) -> None:
        self._is_pausing = False
        self._advance()

    def _resume_if_able(self) -> None:
        workflow = self.workflow
        if self._is_pausing and workflow.responses != self._responses_delivered:
            self._is_pausing = False
            self._scheduler.cancel(self._end_pause)
        if self._is_pausing or not self.is_runnable or workflow.requests_out > _REQUESTS_OUT:
            return
        if upgrades.due(self.context.store.state(), workflow):
            self._evict()
            return
        judged_step = None
        last = self._yielded.commands[-1] if self._yielded.commands else None
        if history.awaits_verdict(last):
            judged_step = self.context.store.rocks.get(
                ENTRIES.numbered(workflow.id, workflow.verdict_version)
            )
        self._lane.resume(self._deliver_responses(), judged_step)
        self._begin_running()

    def _evict(self) -> None:
        self._pool.evict(self)


def _woken(workflow: Execution) -> Execution:
    """Its row, as far as it matters here, once the fold has the response that it waits for."""
    return replace(workflow, phase="pending", due=True)


def _has_only_empty_polls(yielded: Yield) -> bool:
    return all(isinstance(step, history.JoinNextTry) and step.outcome != "found" for step in yielded.commands)
