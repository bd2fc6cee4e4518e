"""The server's side of activity and webhook runs, and of what they ask of their host."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Generic, TypeVar

from tekhen.formats.events import Crashed, Ending, Interrupted, Returned, TimedOut
from tekhen.formats.values import Failure, LogLine
from tekhen.sandbox import messages
from tekhen.sandbox.jobs import (
    ActivityJob,
    HandlerFailed,
    Host,
    HostError,
    HttpRequest,
    HttpResponse,
    Permit,
    WebhookJob,
)
from tekhen.sandbox.linking import LinkError
from tekhen.sandbox.placement import Assignment, Placement
from tekhen.sandbox.process import Process
from tekhen.sandbox.programs import Programs, Provision
from tekhen.sandbox.workflow_lane import OUT_OF_MEMORY, load_failure

WebhookEnding = HttpResponse | HandlerFailed | Crashed | Interrupted

_Ending = TypeVar("_Ending")
_CALLBACK_CALLS = frozenset({"callback_url", "execution_id_for", "fulfil"})
_WEBHOOK_CALLS = frozenset({"call", "schedule", "generate_id", "get", "try_get", "get_status"})


class _NoHost:
    async def fetch(self, request: HttpRequest) -> HttpResponse:
        raise HostError("denied", "ErrorCode::HttpRequestDenied")

    async def call(self, name: str, arguments: str) -> str:
        raise HostError("unavailable", f"{name} failed: it needs a running server")


class _Attempt(Generic[_Ending]):
    _allowed_calls: ClassVar[frozenset[str]]

    def __init__(self, identity: str, host: Host, on_lines: Callable[[list[LogLine]], None]) -> None:
        self._host = host
        self._on_lines = on_lines
        self._assignment = Assignment(self, identity)
        self._ending: asyncio.Future[_Ending | Crashed | Interrupted] = asyncio.Future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._fetches: dict[int, asyncio.Task[None]] = {}

    async def _run(
        self, placement: Placement, provision: Provision, start: messages.Start
    ) -> _Ending | Crashed | Interrupted:
        self._placement, self._provision, self._start = placement, provision, start
        placement.admit(self._assignment)
        try:
            return await self._ending
        finally:
            placement.stop(self._assignment)
            for task in self._tasks:
                task.cancel()
            await self._wait_until_stopped()

    def begin(self, process: Process) -> None:
        process.provide(*self._provision)
        process.send(self._start)

    def receive(self, report: messages.Report) -> None:
        match report:
            case messages.Logged():
                try:
                    self._on_lines([report.line])
                except Exception as error:
                    self._raise(error)
            case _ if self._ending.done():
                pass
            case messages.FetchWanted():
                self._fetches[report.fetch] = self._spawn(self._fetch(report))
            case messages.FetchAborted() if report.fetch in self._fetches:
                self._fetches.pop(report.fetch).cancel()
            case messages.CallWanted():
                self._spawn(self._call(report))
            case messages.OutOfMemory():
                self._end(OUT_OF_MEMORY)

    def lose(self, ending: Crashed | Interrupted) -> None:
        self._end(ending)

    async def _fetch(self, wanted: messages.FetchWanted) -> None:
        try:
            reply = messages.Fetched(wanted.run, wanted.fetch, await self._host.fetch(wanted.request))
        except HostError as error:
            reply = messages.Fetched(wanted.run, wanted.fetch, None, _refusal(error))
        self._fetches.pop(wanted.fetch, None)
        self._placement.reply(self._assignment, reply)

    async def _call(self, wanted: messages.CallWanted) -> None:
        answer: str | messages.Refusal
        try:
            if wanted.name not in self._allowed_calls:
                raise HostError("unavailable", "this kind of component has no such host function")
            answer = await self._host.call(wanted.name, wanted.arguments)
        except HostError as error:
            answer = _refusal(error)
        self._placement.reply(self._assignment, messages.Answered(wanted.run, answer))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._raise(error)

    def _raise(self, error: BaseException) -> None:
        """The error belongs to this attempt's caller, not to the pipe that all attempts share."""
        if not self._ending.done():
            self._ending.set_exception(error)

    def _end(self, ending: _Ending | Crashed | Interrupted) -> None:
        if not self._ending.done():
            self._ending.set_result(ending)

    async def _wait_until_stopped(self) -> None:
        cancellation = None
        while self._tasks or not self._assignment.left.is_set():
            try:
                await (asyncio.wait(self._tasks) if self._tasks else self._assignment.left.wait())
            except asyncio.CancelledError as error:
                cancellation = error
        if cancellation is not None:
            raise cancellation


class ActivityAttempt(_Attempt[Ending]):
    _allowed_calls = _CALLBACK_CALLS

    def __init__(self, job: ActivityJob, on_lines: Callable[[list[LogLine]], None]) -> None:
        super().__init__(job.execution_id, job.host or _NoHost(), on_lines)
        self._job = job
        self._time_limit: asyncio.TimerHandle | None = None

    async def run(self, programs: Programs, placement: Placement) -> Ending:
        job = self._job
        try:
            catalog, program = programs.get(job.deployment, job.ffqn)
        except LinkError as error:
            return Returned(load_failure(error))
        start = messages.StartActivity(
            run=self._assignment.number,
            deployment=catalog.deployment,
            ffqn=job.ffqn,
            params=job.params,
            value_limit=job.value_limit,
            env=dict(job.env),
            time_limit_ms=job.time_limit_ms,
            begin_by_s=job.permit.expires_s if job.permit else math.inf,
        )
        try:
            return await self._run(placement, (catalog, program), start)
        finally:
            if self._time_limit is not None:
                self._time_limit.cancel()

    def receive(self, report: messages.Report) -> None:
        match report:
            case messages.Delayed() if self._job.permit and not self._ending.done():
                self._spawn(self._renew(self._job.permit))
            case messages.Running() if self._time_limit is None and not self._ending.done():
                loop = asyncio.get_running_loop()
                self._time_limit = loop.call_later(self._job.time_limit_ms / 1000, self._end, TimedOut())
            case messages.Ended(result=Failure() as failure, is_retryable=True):
                self._end(Crashed(failure))
            case messages.Ended():
                self._end(Returned(report.result))
            case _:
                super().receive(report)

    async def _renew(self, permit: Permit) -> None:
        if refusal := await permit.renew():
            self._end(refusal)
        else:
            self._placement.reply(self._assignment, messages.Answered(self._assignment.number, ""))


class WebhookAttempt(_Attempt[HttpResponse | HandlerFailed]):
    _allowed_calls = _CALLBACK_CALLS | _WEBHOOK_CALLS

    def __init__(self, job: WebhookJob, on_lines: Callable[[list[LogLine]], None]) -> None:
        super().__init__(job.name, job.host, on_lines)
        self._job = job

    async def run(self, programs: Programs, placement: Placement) -> WebhookEnding:
        job = self._job
        try:
            catalog, program = programs.get_webhook(job.deployment, job.name)
        except LinkError as error:
            return _handler_failed(load_failure(error))
        start = messages.StartWebhook(
            run=self._assignment.number,
            deployment=catalog.deployment,
            name=job.name,
            request=job.request,
            value_limit=job.value_limit,
            env=dict(job.env),
            execution_id=job.execution_id,
        )
        return await self._run(placement, (catalog, program), start)

    def receive(self, report: messages.Report) -> None:
        match report:
            case messages.Responded():
                self._end(report.response)
            case messages.Ended(result=Failure() as failure):
                self._end(_handler_failed(failure))
            case messages.Running() | messages.Waiting() if not self._ending.done():
                self._job.on_running(isinstance(report, messages.Running))
            case _:
                super().receive(report)

    async def _call(self, wanted: messages.CallWanted) -> None:
        self._job.on_running(False)
        await super()._call(wanted)
        self._job.on_running(True)


def _handler_failed(failure: Failure) -> HandlerFailed:
    return HandlerFailed(failure.reason or "", failure.detail or "")


def _refusal(error: HostError) -> messages.Refusal:
    return messages.Refusal(error.kind, error.message)
