"""Runs JavaScript in supervised child processes. This process never loads V8."""

import asyncio
import re
from collections.abc import Callable, Iterator
from typing import Self, TypeVar

from tekhen.deployment.model import Deployment
from tekhen.formats.events import Ending, Interrupted
from tekhen.formats.values import LogLine
from tekhen.sandbox import messages
from tekhen.sandbox.jobs import ActivityJob, WebhookJob, WorkflowJob
from tekhen.sandbox.linking import LinkError
from tekhen.sandbox.server.attempts import ActivityAttempt, NoHost, WebhookAttempt, WebhookEnding
from tekhen.sandbox.server.placement import Placement
from tekhen.sandbox.server.programs import Programs
from tekhen.sandbox.server.workflow_lane import SyntaxCheck, WorkflowLane
from tekhen.scheduling.deadlines import Deadlines
from tekhen.toml.mistakes import InvalidDeployment, Mistake

__all__ = ["Sandbox", "SandboxUnavailable", "Stop", "WebhookEnding", "WorkflowLane"]

DEFAULT_MEMORY_BYTES = 256 << 20
_CHECK_TRIES = 3
_PLACED_MESSAGE = re.compile(r"(.+?):(\d+)(?::\d+)?: (.*)")

Stop = Callable[[], object]
_Ending = TypeVar("_Ending")


class SandboxUnavailable(Exception):
    """No sandbox process lived long enough to answer."""


class Sandbox:
    """Provides as many lanes as are asked for: callers bound their number.

    The memory limits are for the heap of one run. None means no limit.
    """

    def __init__(
        self,
        *,
        workflow_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
        activity_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
        webhook_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
    ) -> None:
        self._programs = Programs()
        self._time_limits = Deadlines()
        self._workflows = Placement("workflow", workflow_memory_bytes)
        self._activities = Placement("activity", activity_memory_bytes)
        self._webhooks = Placement("webhook", webhook_memory_bytes)

    async def __aenter__(self) -> Self:
        self._workflows.shared_process()
        self._activities.shared_process()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        """Runs that are still going end as `Interrupted`."""
        await asyncio.gather(self._workflows.close(), self._activities.close(), self._webhooks.close())

    def start_workflow(self, job: WorkflowJob, on_news: Callable[[], None] = lambda: None) -> WorkflowLane:
        return WorkflowLane(job, self._programs, self._workflows, on_news)

    def start_activity(
        self,
        job: ActivityJob,
        on_lines: Callable[[list[LogLine]], None],
        on_end: Callable[[Ending | BaseException], None],
    ) -> Stop:
        attempt = ActivityAttempt(job.execution_id, job.host or NoHost(), self._activities, on_lines, on_end)
        attempt.start(job, self._programs, self._time_limits)
        return attempt.stop

    async def run_webhook(self, job: WebhookJob, on_lines: Callable[[list[LogLine]], None]) -> WebhookEnding:
        """It has no time limit. Cancelling this stops the code, and completes once the code has stopped."""

        def start(on_end: Callable[[WebhookEnding | BaseException], None]) -> Stop:
            attempt = WebhookAttempt(job.name, job.host, self._webhooks, on_lines, on_end)
            attempt.start(job, self._programs)
            return attempt.stop

        return await until_stopped(start)

    async def check(self, deployment: Deployment) -> list[Mistake]:
        """Compiles every module without running it. Raises `SandboxUnavailable`."""
        mistakes: list[Mistake] = []
        paths_by_script: dict[str, str] = {}
        sources = [
            *((self._programs.get, ffqn, each.code) for ffqn, each in deployment.components.items()),
            *((self._programs.get_webhook, name, each.code) for name, each in deployment.webhooks.items()),
        ]
        for get_program, name, code in sources:
            if code is None:
                continue
            try:
                _, program = get_program(deployment, name)
            except LinkError as error:
                mistakes += _link_mistakes(code.entry, error)
            else:
                paths_by_script.update({script: path for path, script in program.scripts.items()})
        faults = await self._compile(list(paths_by_script)) if paths_by_script else []
        for path, fault in zip(paths_by_script.values(), faults, strict=True):
            if fault is not None:
                mistakes.append(Mistake(path, fault.line, None, fault.message))
        return list(dict.fromkeys(mistakes))

    async def require_compiling(self, deployment: Deployment) -> None:
        """As `check`, but raises `InvalidDeployment` with the mistakes."""
        if mistakes := await self.check(deployment):
            raise InvalidDeployment(mistakes)

    async def _compile(self, scripts: list[str]) -> list[messages.SyntaxFault | None]:
        reason = None
        for _ in range(_CHECK_TRIES):
            match await SyntaxCheck(scripts).run(self._activities):
                case messages.Checked(faults=faults):
                    return faults
                case Interrupted() as interrupted:
                    reason = interrupted.reason
        raise SandboxUnavailable(f"The JavaScript could not be checked: {reason}")


async def until_stopped(start: Callable[[Callable[[_Ending | BaseException], None]], Stop]) -> _Ending:
    """Waits for a run's end. If cancelled, it stops the run and still waits."""
    ended: asyncio.Future[_Ending | BaseException] = asyncio.get_running_loop().create_future()
    stop, cancellation = start(ended.set_result), None
    while not ended.done():
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError as error:
            cancellation = error
            stop()
    ending = cancellation or ended.result()
    if isinstance(ending, BaseException):
        raise ending
    return ending


def _link_mistakes(entry: str, error: LinkError) -> Iterator[Mistake]:
    for text in str(error).splitlines():
        placed = _PLACED_MESSAGE.match(text)
        yield (
            Mistake(placed[1], int(placed[2]), None, placed[3])
            if placed
            else Mistake(entry, None, None, text)
        )
