"""Runs the code of one attempt, of either kind, and keeps secrets out of what it leaves behind."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec.structs import replace

from tekhen.formats.events import Attempt, Ending, Interrupted, Returned
from tekhen.formats.values import Failure, HttpTrace, Logged
from tekhen.outbound import HttpSession, Outbound
from tekhen.outbound.callbacks import Callbacks
from tekhen.registry.registry import Registry
from tekhen.sandbox import parameters
from tekhen.sandbox.jobs import ActivityJob, HttpRequest, HttpResponse, Permit
from tekhen.sandbox.supervisor import Sandbox
from tekhen.worker.exec.activity import run_exec

StandIn = Callable[[Attempt], Awaitable[Ending]]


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

    async def run(
        self,
        activity_id: str,
        attempt: Attempt,
        permit: Permit,
        on_lines: Callable[[Sequence[Logged]], None],
        traces: list[HttpTrace],
    ) -> Ending:
        """Fills `traces`, also when it is cancelled."""
        deployment = await self._registry.load(attempt.deployment_id)
        if time.monotonic() > permit.expires_s and (refusal := await permit.renew()):
            return refusal
        component = deployment.components[attempt.ffqn]
        params = parameters.for_code(component.function.signature, attempt.params, attempt.value_limit)
        if isinstance(params, Failure):
            return Returned(params)
        if attempt.ffqn in self._stand_ins:
            return await self._stand_ins[attempt.ffqn](replace(attempt, params=params))
        # An offer is taken on what the node knew then, and the fold may have chosen other code.
        if not self._registry.can_run(attempt.deployment_id, component.function.component_name):
            return Interrupted("its worker lacks a variable, a secret or a grant that it needs")
        visit = self._outbound.visit(component.access, deployment.secret_values, on_lines)
        job = ActivityJob(
            execution_id=activity_id,
            deployment=deployment,
            ffqn=attempt.ffqn,
            params=params,
            time_limit_ms=attempt.time_limit_ms,
            value_limit=attempt.value_limit,
            host=_Host(visit, self._callbacks),
            env=visit.env,
            permit=permit,
        )
        if component.script is not None:
            return await run_exec(job, component.script, on_lines)
        try:
            scrubber = visit.scrubber
            ending = await self._sandbox.run_activity(
                job, lambda lines: on_lines([*map(scrubber.line, lines)])
            )
        finally:
            traces.extend(visit.traces)
        return scrubber.ending(ending)


class _Host:
    def __init__(self, visit: HttpSession, callbacks: Callbacks) -> None:
        self._visit = visit
        self._callbacks = callbacks

    async def fetch(self, request: HttpRequest) -> HttpResponse:
        return await self._visit.fetch(request)

    async def call(self, name: str, arguments: str) -> str:
        return await self._callbacks.call(name, arguments, self._visit.scrubber.stub_answer)
