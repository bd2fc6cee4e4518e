"""Runs the code of one attempt, of any kind, and keeps secrets out of what it leaves behind."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import json
from msgspec.structs import replace

from tekhen.deployment.model import Wasm
from tekhen.formats.events import Attempt, Ending, Interrupted, Returned
from tekhen.formats.values import Failure, HttpTrace, Logged
from tekhen.outbound import HttpSession, Outbound
from tekhen.outbound.callbacks import Callbacks
from tekhen.registry.registry import Registry
from tekhen.sandbox import parameters
from tekhen.sandbox.jobs import STOPPED, ActivityJob, Flow, HttpRequest, HttpResponse, Permit, Turn
from tekhen.sandbox.server.supervisor import Sandbox, SandboxUnavailable, Stop
from tekhen.scheduling.cancelling import cancel_once
from tekhen.worker.exec.activity import run_exec
from tekhen.worker.facts import facts_of, message_ids
from tekhen.worker.wasm import WasmReports

StandIn = Callable[[Attempt], Coroutine[Any, Any, Ending]]
OnEnd = Callable[[Ending | BaseException], None]


class Activities:
    def __init__(
        self,
        sandbox: Sandbox,
        registry: Registry,
        outbound: Outbound,
        callbacks: Callbacks,
        stand_ins: Mapping[str, StandIn],
    ) -> None:
        self._stand_ins = stand_ins
        self._sandbox = sandbox
        self._registry = registry
        self._outbound = outbound
        self._callbacks = callbacks

    @property
    def has_connections(self) -> bool:
        return self._outbound.has_room

    def is_confined(self, deployment_id: str, ffqn: str) -> bool:
        """Whether the code can have no effect but through the log: JavaScript that is allowed no host."""
        deployment = self._registry.loaded(deployment_id)
        component = deployment.components.get(ffqn) if deployment else None
        if component is None or ffqn in self._stand_ins:
            return False
        return component.code is not None and not component.access.allowed_hosts

    async def compile(self, wasm: Wasm) -> None:
        """The attempt that follows reports any fault."""
        with suppress(SandboxUnavailable):
            await self._sandbox.compile_binary(wasm)

    def start(
        self,
        activity_id: str,
        attempt: Attempt,
        *,
        permit: Permit,
        turn: Turn | None,
        tasks: asyncio.TaskGroup,
        on_lines: Callable[[Sequence[Logged]], None],
        traces: list[HttpTrace],
        on_end: OnEnd,
    ) -> Stop | None:
        """Its deployment must be loaded. `traces` is filled before `on_end`. None if it has ended already."""
        deployment = self._registry.require_loaded(attempt.deployment_id)
        component = deployment.components[attempt.ffqn]
        params = parameters.for_code(component.function.signature, attempt.params, attempt.value_limit)
        if isinstance(params, Failure):
            on_end(Returned(params))
            return None
        if attempt.ffqn in self._stand_ins:
            return run_as_task(tasks, self._stand_ins[attempt.ffqn](replace(attempt, params=params)), on_end)
        # An offer is taken on what the node knew then, and the fold may have chosen other code.
        if not self._registry.can_run(attempt.deployment_id, component.function.component_name):
            on_end(Interrupted("its worker lacks a variable, a secret or a grant that it needs"))
            return None
        session = self._outbound.open_session(component.access, deployment.secret_values, on_lines, turn=turn)
        job = ActivityJob(
            execution_id=activity_id,
            deployment=deployment,
            ffqn=attempt.ffqn,
            params=params,
            time_limit_ms=attempt.time_limit_ms,
            value_limit=attempt.value_limit,
            host=_Host(session, self._callbacks, attempt),
            env=session.env,
            permit=permit,
            turn=turn,
        )
        if component.script is not None:
            return run_as_task(tasks, run_exec(job, facts_of(attempt), component.script, on_lines), on_end)
        scrubber = session.scrubber

        def scrub_ending(ending: Ending | BaseException) -> None:
            traces.extend(session.traces)
            on_end(ending if isinstance(ending, BaseException) else scrubber.ending(ending))

        if component.wasm is not None:
            reports = WasmReports(activity_id, component.wasm, scrubber, tasks, on_lines, scrub_ending)
            return self._sandbox.start_wasm(job, component.wasm, reports.add_lines, reports.add_end)
        return self._sandbox.start_activity(
            job, lambda lines: on_lines([*map(scrubber.line, lines)]), scrub_ending
        )


def run_as_task(tasks: asyncio.TaskGroup, code: Coroutine[Any, Any, Ending], on_end: OnEnd) -> Stop:
    task = tasks.create_task(code)
    task.add_done_callback(
        lambda _: on_end(STOPPED if task.cancelled() else task.exception() or task.result())
    )
    return lambda: cancel_once(task)


class _Host:
    def __init__(self, session: HttpSession, callbacks: Callbacks, attempt: Attempt) -> None:
        self._attempt = attempt
        self._session = session
        self._callbacks = callbacks
        self._message_ids = message_ids(attempt)

    async def fetch(self, request: HttpRequest, flow: Flow | None = None) -> HttpResponse:
        return await self._session.fetch(request, flow)

    async def call(self, name: str, arguments: str) -> str:
        if name == "current":
            facts = facts_of(self._attempt)
            current = {"executionId": facts.execution_id, "attempt": facts.attempt, "stepKey": facts.step_key}
            return json.encode(current).decode()
        caller_id = self._attempt.execution_id
        return await self._callbacks.call(
            caller_id, name, arguments, self._session.scrubber, self._message_ids
        )
