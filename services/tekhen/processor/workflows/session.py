"""One stay of a workflow in a lane: replay it, then pass its decisions to the log and responses back."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import json

from tekhen.deployment.model import Deployment
from tekhen.formats import history, ids
from tekhen.formats.events import AttemptStarted, Crashed, Decided, Interrupted
from tekhen.formats.fold import upgrades
from tekhen.formats.fold.code_choice import for_next_run
from tekhen.formats.fold.effects import Effect, owed
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ENTRIES, RESPONSES
from tekhen.formats.values import Run
from tekhen.processor.duties.task_queue import TaskQueue
from tekhen.processor.inbox import Inbox
from tekhen.processor.workflows.backlog import Backlog
from tekhen.protocol.offers import Offer
from tekhen.sandbox.jobs import WorkflowJob, Yield
from tekhen.sandbox.supervisor import Sandbox, WorkflowLane
from tekhen.store.partition import PartitionStore

# A workflow that computes for longer than this shows as locked before it has decided anything.
_SHOW_AS_RUNNING_S = 0.25
_LONG_COMPUTATION_S = 2.0
# Each empty poll is history, so a workflow that does nothing else is slowed down more and more.
_FIRST_POLLING_PAUSE_S = 0.005
_POLLING_PAUSE_GROWTH = 1.1
_LONGEST_POLLING_PAUSE_S = 2.0
# Keeps a sandbox that cannot run anything from being asked in a tight loop.
_PAUSE_AFTER_INTERRUPTION_S = 0.05
# A workflow schedules no faster than its requests are delivered.
_REQUESTS_OUT = 1024


@dataclass(frozen=True, eq=False)
class Home:
    """The partition that a workflow lives on."""

    store: PartitionStore
    inbox: Inbox
    errands: TaskQueue
    backlog: Backlog


class Stay:
    def __init__(
        self, home: Home, workflow: Execution, run: Run, start_early: Callable[[Offer], None]
    ) -> None:
        self.home = home
        self.workflow = workflow  # as last committed
        self.deployment_id = for_next_run(home.store.state(), workflow).deployment_id
        self.is_held = False  # by the backlog, which will resume it
        self._run = run
        self._start_early = start_early
        self._head = workflow.head
        self._proposed_head: str | None = None
        self._responses_delivered = 0
        self._polling_pause_s = _FIRST_POLLING_PAUSE_S
        self._may_go_on = asyncio.Event()

    def follow(self, workflow: Execution) -> bool:
        """Takes note of a committed change. False if the lane is of no more use."""
        self.workflow = workflow
        if workflow.paused or workflow.ending or workflow.head not in (self._head, self._proposed_head):
            return False
        if self.is_runnable:
            self._may_go_on.set()
        return True

    @property
    def is_runnable(self) -> bool:
        return owed(self.workflow) is Effect.RUN_WORKFLOW

    async def serve(
        self,
        sandbox: Sandbox,
        deployment: Deployment,
        on_pause: Callable[["Stay"], bool],
        on_long_computation: Callable[["Stay"], None],
    ) -> None:
        """Returns when the lane is given up. After each decision, `on_pause` says whether to keep it."""
        lane = sandbox.start_workflow(self._job(deployment))
        try:
            while yielded := await self._next_yield(lane, on_long_computation):
                if self.home.backlog.hold(self.workflow, yielded):
                    self.is_held = True
                    return
                self._start_activities(yielded, deployment)
                if not await self._decide(yielded) or not on_pause(self):
                    return
                if _only_polled_in_vain(yielded):
                    await self._pause_polling()
                else:
                    self._polling_pause_s = _FIRST_POLLING_PAUSE_S
                while not self.is_runnable or self.workflow.requests_out > _REQUESTS_OUT:
                    self._may_go_on.clear()
                    await self._may_go_on.wait()
                if upgrades.due(self.home.store.state(), self.workflow):
                    return
                self._resume(lane, yielded)
        finally:
            lane.evict()

    async def _pause_polling(self) -> None:
        """A response ends the pause at once."""
        if self.workflow.responses == self._responses_delivered:
            self._may_go_on.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._polling_pause_s):
                    await self._may_go_on.wait()
        self._polling_pause_s = min(self._polling_pause_s * _POLLING_PAUSE_GROWTH, _LONGEST_POLLING_PAUSE_S)

    def _job(self, deployment: Deployment) -> WorkflowJob:
        workflow, store = self.workflow, self.home.store
        entries = store.encoded(ENTRIES, workflow.id, 0, workflow.version)
        return WorkflowJob(
            execution_id=workflow.id,
            deployment=deployment,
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
        return self.home.store.encoded(RESPONSES, self.workflow.id, 1, self.workflow.responses)

    async def _next_yield(self, lane: WorkflowLane, on_long: Callable[["Stay"], None]) -> Yield | None:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def on_slow() -> None:
            nonlocal timer
            self._show_as_running()
            timer = loop.call_later(_LONG_COMPUTATION_S - _SHOW_AS_RUNNING_S, on_long, self)

        timer = loop.call_later(_SHOW_AS_RUNNING_S, on_slow)
        try:
            outcome = await lane.next_yield()
        finally:
            timer.cancel()
        if isinstance(outcome, Interrupted):
            await asyncio.sleep(_PAUSE_AFTER_INTERRUPTION_S)
            return None
        return Yield((), outcome.failure) if isinstance(outcome, Crashed) else outcome

    def _show_as_running(self) -> None:
        started = AttemptStarted(self.workflow.id, self.workflow.version, self._run)
        if self.workflow.phase == "pending":
            self.home.errands.add(started, lambda: self.home.inbox.insist(started))

    def _start_activities(self, yielded: Yield, deployment: Deployment) -> None:
        """The worker's tasks run once the decision has been queued, so their starts follow it in the log."""
        if yielded.result is not None or any(
            isinstance(each, history.CloseJoinSet) for each in yielded.commands
        ):
            return  # They may be cancelled at once.
        for step in yielded.commands:
            if isinstance(step, history.ChildRequest) and step.refusal is None:
                function = deployment.functions.get(step.ffqn)
                if function is not None and function.kind == "activity":
                    self._start_early(
                        Offer(ids.child_id(self.workflow.id, step.join_set, step.number), 0, step.ffqn)
                    )

    async def _decide(self, yielded: Yield) -> bool:
        """True if the decision was accepted and the code has more to do."""
        content = json.encode((self._head, self._run, yielded.commands, yielded.result))
        self._proposed_head = digest = hashlib.blake2b(content, digest_size=12).hexdigest()
        decision = Decided(
            self.workflow.id,
            self._head,
            digest,
            self._run,
            self.deployment_id,
            yielded.commands,
            yielded.result,
        )
        verdict = await self.home.inbox.insist(decision)
        self._head = digest
        return verdict.succeeded and yielded.result is None

    def _resume(self, lane: WorkflowLane, yielded: Yield) -> None:
        stub_answer = None
        last = yielded.commands[-1] if yielded.commands else None
        if isinstance(last, history.StubAnswer) and last.refusal is None:
            stub_answer = self.home.store.rocks.get(
                ENTRIES.numbered(self.workflow.id, self.workflow.stub_version)
            )
        lane.resume(self._deliver_responses(), stub_answer)


def _only_polled_in_vain(yielded: Yield) -> bool:
    return all(isinstance(step, history.JoinNextTry) and step.outcome != "found" for step in yielded.commands)
