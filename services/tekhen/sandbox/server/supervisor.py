"""Runs JavaScript and WebAssembly in supervised child processes. This process loads neither runtime."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

import platformdirs

from tekhen.deployment.javascript.source_maps import original_place
from tekhen.deployment.model import Deployment, Modules, Wasm
from tekhen.formats.events import Ending
from tekhen.formats.values import Logged, LogLine
from tekhen.sandbox import messages
from tekhen.sandbox.jobs import ActivityJob, WebhookJob, WorkflowJob
from tekhen.sandbox.linking import LinkError
from tekhen.sandbox.server.attempts import ActivityAttempt, NoHost, WasmAttempt, WebhookAttempt, WebhookEnding
from tekhen.sandbox.server.checks import SandboxUnavailable, find_faults
from tekhen.sandbox.server.placement import Placement
from tekhen.sandbox.server.polling import Polling
from tekhen.sandbox.server.process import Process
from tekhen.sandbox.server.programs import Programs
from tekhen.sandbox.server.workflow_lane import WorkflowLane
from tekhen.scheduling.deadlines import Deadlines
from tekhen.toml.mistakes import InvalidDeployment, Mistake

__all__ = ["Sandbox", "SandboxUnavailable", "Stop", "WebhookEnding", "WorkflowLane"]

DEFAULT_MEMORY_BYTES = 256 << 20
_PLACED_MESSAGE = re.compile(r"(.+?):(\d+)(?::\d+)?: (.*)")

Stop = Callable[[], object]
_Ending = TypeVar("_Ending")


class Sandbox:
    """Provides as many lanes as are asked for: callers bound their number.

    The memory limits are for the heap of one run. None means no limit. `compiled_folder` keeps compiled
    WebAssembly for later processes, and is by default in the user's cache.
    """

    def __init__(
        self,
        *,
        workflow_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
        activity_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
        webhook_memory_bytes: int | None = DEFAULT_MEMORY_BYTES,
        compiled_folder: Path | None = None,
    ) -> None:
        self._programs = Programs()
        self._time_limits = Deadlines()
        polling = Polling()
        self._workflows = Placement("workflow", workflow_memory_bytes, polling)
        self._activities = Placement("activity", activity_memory_bytes, polling)
        self._webhooks = Placement("webhook", webhook_memory_bytes, polling)
        folder = compiled_folder or platformdirs.user_cache_path("tekhen") / "compiled"
        self._wasm = Placement("wasm", activity_memory_bytes, polling, str(folder.absolute()))

    async def __aenter__(self) -> Self:
        return self

    def start_processes(self, *, for_workflows: bool, for_activities: bool) -> None:
        """Spares the first runs the wait. Any other process starts when it is first needed."""
        if for_workflows:
            self._workflows.shared_process()
        if for_activities:
            self._activities.shared_process()

    async def __aexit__(self, *_exception: object) -> None:
        """Runs that are still going end as `Interrupted`."""
        placements = (self._workflows, self._activities, self._webhooks, self._wasm)
        await asyncio.gather(*(each.close() for each in placements))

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

    def start_wasm(
        self,
        job: ActivityJob,
        wasm: Wasm,
        on_lines: Callable[[Sequence[Logged]], None],
        on_end: Callable[[Ending | BaseException], None],
    ) -> Stop:
        """`on_lines` also gets the chunks of `messages.Printed`."""
        attempt = WasmAttempt(job.execution_id, job.host or NoHost(), self._wasm, on_lines, on_end)
        attempt.start_wasm(job, wasm, self._time_limits, on_lines)
        return attempt.stop

    async def run_webhook(self, job: WebhookJob, on_lines: Callable[[list[LogLine]], None]) -> WebhookEnding:
        """It has no time limit. Cancelling this stops the code, and completes once the code has stopped."""

        def start(on_end: Callable[[WebhookEnding | BaseException], None]) -> Stop:
            attempt = WebhookAttempt(job.name, job.host, self._webhooks, on_lines, on_end)
            attempt.start(job, self._programs)
            return attempt.stop

        return await until_stopped(start)

    async def check(self, deployment: Deployment) -> list[Mistake]:
        """Compiles every module and binary without running it. Raises `SandboxUnavailable`."""
        mistakes: list[Mistake] = []
        paths_by_script: dict[str, tuple[Modules, str]] = {}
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
                paths_by_script.update({script: (code, path) for path, script in program.scripts.items()})
        faults = await self._compile(list(paths_by_script)) if paths_by_script else []
        for (code, path), fault in zip(paths_by_script.values(), faults, strict=True):
            if fault is not None:
                file, line, _ = original_place(code, path, fault.line or 0)
                mistakes.append(Mistake(file, line or None, None, fault.message))
        binaries = {each.wasm.path: each.wasm for each in deployment.components.values() if each.wasm}
        for path, wasm in binaries.items():
            if fault := await self.compile_binary(wasm):
                mistakes.append(Mistake(path, None, None, fault.message))
        return list(dict.fromkeys(mistakes))

    async def require_compiling(self, deployment: Deployment) -> None:
        """As `check`, but raises `InvalidDeployment` with the mistakes."""
        if mistakes := await self.check(deployment):
            raise InvalidDeployment(mistakes)

    async def _compile(self, scripts: list[str]) -> list[messages.SyntaxFault | None]:
        def ask(process: Process, run: int) -> None:
            process.send(messages.StartCheck(run, scripts))

        return await find_faults(self._activities, "JavaScript", ask)

    async def compile_binary(self, wasm: Wasm) -> messages.SyntaxFault | None:
        def ask(process: Process, run: int) -> None:
            process.provide_binary(wasm)
            process.send(messages.CheckBinary(run, wasm.digest))

        return (await find_faults(self._wasm, f"WebAssembly in {wasm.path}", ask))[0]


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
