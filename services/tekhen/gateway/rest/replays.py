"""The endpoints that export a workflow's history, or replay it in the gateway's own sandbox."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import msgspec
import orjson
from aiohttp import web
from msgspec.structs import replace
from ulid import ULID

from tekhen.api import views
from tekhen.api.replay_text import replay_lines
from tekhen.deployment.model import Deployment
from tekhen.formats import history, ids, recordings
from tekhen.formats.catalog import Function
from tekhen.formats.events import Advanced, Decided, UpgradeRequested, VerdictCode
from tekhen.formats.recordings import Recording
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ENTRIES, RESPONSES
from tekhen.formats.values import Result, Run
from tekhen.gateway.http import bearer, bodies, hidden_callbacks, parameters
from tekhen.gateway.http.context import GATEWAY, Gateway
from tekhen.gateway.http.replies import (
    JSON,
    Refused,
    json_reply,
    lines_reply,
    message_reply,
    prefers_text,
    quoted,
)
from tekhen.gateway.rest.captured_writes import (
    CapturedWrite,
    Preview,
    Write,
    drawn_values,
    ids_to_pause,
    is_echo_of,
    writes_of,
)
from tekhen.gateway.rest.spool import Spool
from tekhen.protocol import intake
from tekhen.protocol.queries import FindCurrentId, Page, ReadExecution
from tekhen.sandbox.replay import Replay, try_upgrade

if TYPE_CHECKING:
    from tekhen.api.shapes import executions, values

_PAGE_LENGTH = 1000
_WRITE_BYTES_BESIDE_VALUE = 64 << 20
# A workflow that is running may decide something between its replay and its upgrade.
_UPGRADE_TRIES = 5
_PAUSE_BETWEEN_TRIES_S = 0.1


class ReplayAnswer(TypedDict):
    type: Literal["advanceable", "finished", "blocked", "replay_failed"]
    replayed_event_count: int
    replay_duration_ms: int
    replay_version: int
    captured_writes: NotRequired[list[CapturedWrite]]
    retval: NotRequired["values.Result"]
    error: NotRequired[str]
    continued_as: NotRequired[str]


class AdvanceAnswer(TypedDict):
    type: Literal["finished", "in_progress", "version_mismatch", "replay_mismatch"]
    value: NotRequired["values.Result"]
    pending_state: NotRequired["executions.PendingState"]
    expected: NotRequired[int]
    continued_as: NotRequired[str]


class AdvanceBody(bodies.Fields):
    captured_writes: list[msgspec.Raw]
    persist_backtrace: bool | None = None  # has no effect, since any step's backtrace is found by replay


class UpgradeBody(bodies.Fields):
    old: str
    new: str
    skip_determinism_check: bool | None = None


_ADVANCE = msgspec.json.Decoder(AdvanceBody)
_UPGRADE = msgspec.json.Decoder(UpgradeBody)


async def export(request: web.Request) -> web.Response:
    version = parameters.number(request, "version_from") or 0
    cursor = parameters.number(request, "responses_after") or 0
    _, page = await _page(request.app[GATEWAY], parameters.execution_id(request), version, cursor)
    return web.Response(body=msgspec.json.encode(page), content_type=JSON)


async def _page(gateway: Gateway, workflow_id: str, version: int, cursor: int) -> tuple[Execution, Recording]:
    entries = Page(version, length=_PAGE_LENGTH, including_cursor=True)
    query = ReadExecution(workflow_id, entries, Page(cursor, length=_PAGE_LENGTH))
    view = await gateway.read(workflow_id, query)
    workflow = _require_workflow(view.execution)
    own = await gateway.deployments.load(workflow.deployment_id)
    return workflow, recordings.record(
        workflow,
        own.functions,
        [entry for _, entry in view.entries],
        [response for _, response in view.responses],
    )


def _require_workflow(execution: Execution) -> Execution:
    if execution.kind != "workflow":
        raise Refused(422, f"{execution.id} is not a workflow, and only workflows are replayed")
    if execution.is_kept:
        raise Refused(
            422, f"{execution.id} only keeps the result of {execution.retry_of}, which has the history"
        )
    if execution.inheriting:
        remedy = "unpause it" if execution.paused else "ask again"
        doing = "waits to go on from" if execution.is_copied else "is still copying"
        raise Refused(409, f"{execution.id} {doing} the history of {execution.retry_of}; {remedy}")
    return execution


@asynccontextmanager
async def whole_recording(gateway: Gateway, workflow_id: str) -> AsyncIterator[tuple[Execution, Recording]]:
    """It takes one of the slots for replays, and can be read until the block ends."""
    async with gateway.replay_slots:
        with closing(Spool(ENTRIES)) as entries, closing(Spool(RESPONSES)) as responses:
            workflow, page = await _page(gateway, workflow_id, 0, 0)
            recording = replace(page, entries=entries, responses=responses)
            recording.extend(page)
            while not recording.is_whole:
                _, page = await _page(gateway, workflow_id, len(entries), len(responses))
                recording.extend(page)
            del page
            yield workflow, recording


async def _active_code(gateway: Gateway, workflow: Execution) -> tuple[str, Function] | None:
    await gateway.deployments.catch_up()
    active_id = gateway.deployments.active_id
    if active_id is None:
        return None
    function = (await gateway.deployments.load(active_id)).functions.get(workflow.ffqn)
    return (active_id, function) if function and function.kind == "workflow" else None


async def _try(
    gateway: Gateway, recording: Recording, deployment: Deployment, draws: tuple[str, ...] = ()
) -> Replay:
    if gateway.sandbox is None:
        raise Refused(503, "this node has no sandbox")
    return await try_upgrade(gateway.sandbox, recording, deployment, draws=draws)


@dataclass(frozen=True)
class _DryRun:
    workflow: Execution
    step_count: int
    recorded_result: Result | None
    deployment_id: str
    replayed: Replay
    writes: list[Write]
    shown: list[CapturedWrite]


async def _dry_run(gateway: Gateway, workflow_id: str, draws: tuple[str, ...] = ()) -> _DryRun:
    """On the active code. A workflow that has that already, or was removed, keeps its own deployment."""
    async with whole_recording(gateway, workflow_id) as (workflow, recording):
        active = await _active_code(gateway, workflow)
        differs = active is not None and active[1].component_digest != workflow.component_digest
        deployment_id = active[0] if active and differs else workflow.deployment_id
        deployment = await gateway.deployments.load(deployment_id)
        replayed = await _try(gateway, recording, deployment, draws)
        step_count, recorded = sum(map(history.is_step, recording.entries)), _recorded_result(recording)
    writes = [] if workflow.ending or workflow.awaits_verdict else writes_of(replayed)
    stubs = await _answered_stubs(gateway, workflow, deployment, replayed)
    preview = Preview(workflow, deployment_id, deployment.functions, stubs, time.time_ns() // 1000)
    return _DryRun(workflow, step_count, recorded, deployment_id, replayed, writes, preview.views(writes))


async def _answered_stubs(
    gateway: Gateway, workflow: Execution, deployment: Deployment, replayed: Replay
) -> dict[str, Function]:
    functions = {}
    for step in replayed.commands:
        if isinstance(step, history.ChildRequest) and step.refusal is None:
            functions[ids.child_id(workflow.known_as or workflow.id, step.join_set, step.number)] = (
                deployment.functions[step.ffqn]
            )
        elif isinstance(step, history.StubAnswer) and step.refusal is None:
            stub_id = await gateway.find(step.target_id, FindCurrentId(step.target_id))
            found = await gateway.find(stub_id, ReadExecution(stub_id))
            if found is not None:
                its_own = await gateway.deployments.load(found.execution.deployment_id)
                functions[step.target_id] = its_own.functions[found.execution.ffqn]
    return functions


async def replay(request: web.Request) -> web.Response:
    began = time.monotonic()
    run = await _dry_run(request.app[GATEWAY], parameters.execution_id(request))
    answer = ReplayAnswer(
        type="blocked",
        replayed_event_count=run.step_count,
        replay_duration_ms=round((time.monotonic() - began) * 1000),
        replay_version=run.workflow.version + 1,
    )
    recorded = run.recorded_result
    if run.replayed.fault is not None and (recorded is None or recorded != run.replayed.result):
        answer["type"], answer["error"] = "replay_failed", str(run.replayed.fault)
        answer["captured_writes"] = run.shown
    elif recorded is not None:
        was_cancelled = run.workflow.outcome == "cancelled"
        result = recorded if was_cancelled else run.replayed.result or recorded
        answer["type"], answer["retval"] = "finished", views.result_view(result)
        if run.workflow.continued_as is not None and run.replayed.result is None:
            answer["continued_as"] = run.workflow.continued_as
    elif run.shown:
        answer["type"], answer["captured_writes"] = "advanceable", run.shown
    reply = lines_reply(request, answer, replay_lines(dict(answer)))
    reply.set_status(409 if answer["type"] == "replay_failed" else 200)
    return reply


def _recorded_result(recording: Recording) -> Result | None:
    last = recording.entries[-1]
    return last.result if isinstance(last, history.Finished) else None


async def advance(request: web.Request) -> web.Response:
    gateway, workflow_id = request.app[GATEWAY], parameters.execution_id(request)
    body = await bodies.read_body(request, _ADVANCE)
    limit = gateway.value_limit + _WRITE_BYTES_BESIDE_VALUE
    given = [intake.parse_value(raw, "a captured write", limit) for raw in body.captured_writes]
    if not given:
        raise Refused(400, "`captured_writes` is empty; give the first writes of a replay, or all of them")
    if not all(isinstance(write, dict) and "version" in write for write in given):
        raise Refused(422, "the body has the wrong shape: `captured_writes` must hold a replay's writes")
    run = await _dry_run(gateway, workflow_id, drawn_values(given))
    if given[0]["version"] != run.workflow.version + 1:
        return _version_mismatch(run.workflow)
    if not run.workflow.paused:
        raise Refused(422, f"{workflow_id} is not paused; pause it first")
    shown = orjson.loads(await hidden_callbacks.shown(request, orjson.dumps(run.shown)))
    if len(given) > len(shown) or not all(map(is_echo_of, given, shown)):
        return json_reply(AdvanceAnswer(type="replay_mismatch"), 422)

    verdict = await gateway.owners.propose(replace(_advanced(run, given), by=bearer.actor_of(request)))
    view = await gateway.read(workflow_id, ReadExecution(workflow_id))
    if verdict.code is VerdictCode.STALE:
        return _version_mismatch(view.execution)
    if not verdict.succeeded:
        raise Refused(503 if verdict.code is VerdictCode.EARLY else 422, verdict.message)
    if view.result is not None:
        finished = AdvanceAnswer(type="finished", value=views.result_view(view.result))
        if view.execution.continued_as is not None:
            finished["continued_as"] = view.execution.continued_as
        return json_reply(finished)
    state = views.execution_view(view.execution)["pending_state"]
    return json_reply(AdvanceAnswer(type="in_progress", pending_state=state))


def _version_mismatch(workflow: Execution) -> web.Response:
    return json_reply(AdvanceAnswer(type="version_mismatch", expected=workflow.version + 1), 422)


def _advanced(run: _DryRun, given: list[dict[str, Any]]) -> Advanced:
    workflow, writes = run.workflow, run.writes[: len(given)]
    paused_ids = tuple(paused_id for write in given for paused_id in ids_to_pause(write))
    commands = tuple(
        replace(command, paused=True)
        if isinstance(command, history.DelayRequest)
        and ids.delay_id(workflow.id, command.join_set, command.number) in paused_ids
        else command
        for write in writes
        for command in write.commands
    )
    unique = ULID()
    session_run = Run(f"Exr_{unique}", f"Run_{unique}")
    decision = Decided(
        workflow.id, workflow.head, str(unique), session_run, run.deployment_id, commands, writes[-1].result
    )
    if len(writes) == len(run.writes):  # The code may have set it after any of them.
        decision = replace(decision, state=run.replayed.state)
    return Advanced(workflow.id, workflow.version, decision, paused_ids)


async def upgrade(request: web.Request) -> web.Response:
    gateway, workflow_id = request.app[GATEWAY], parameters.execution_id(request)
    body = await bodies.read_body(request, _UPGRADE)
    for _ in range(_UPGRADE_TRIES):
        event = await _justified_upgrade(gateway, workflow_id, body)
        verdict = (
            None
            if event is None
            else await gateway.owners.propose(replace(event, by=bearer.actor_of(request)))
        )
        if verdict is None or verdict.succeeded:
            return message_reply("upgraded", as_text=prefers_text(request))
        cause = verdict.message
        if verdict.code is VerdictCode.DELETED:
            raise await gateway.absence(workflow_id)
        if verdict.code not in (VerdictCode.STALE, VerdictCode.EARLY):
            raise Refused(422, cause)
        await asyncio.sleep(_PAUSE_BETWEEN_TRIES_S)
    raise Refused(409, f"it cannot be upgraded just now: {cause}")


async def _justified_upgrade(
    gateway: Gateway, workflow_id: str, body: UpgradeBody
) -> UpgradeRequested | None:
    """None if the workflow has the new code already."""
    workflow = _require_workflow((await gateway.read(workflow_id, ReadExecution(workflow_id))).execution)
    active = await _active_code(gateway, workflow)
    if active is None or active[1].component_digest != body.new:
        raise Refused(
            404, f"component not found: no active {workflow.ffqn} has the digest {quoted(body.new)}"
        )
    if workflow.component_digest == body.new:
        return None
    if workflow.component_digest != body.old:
        raise Refused(422, f"it runs on {workflow.component_digest}, not on {quoted(body.old)}")
    if not (body.skip_determinism_check or workflow.ending):
        async with whole_recording(gateway, workflow_id) as (workflow, recording):
            fault = (await _try(gateway, recording, await gateway.deployments.load(active[0]))).fault
        if fault is not None:
            raise Refused(422, f"replay failed: {fault}")
    return UpgradeRequested(workflow_id, workflow.head, active[0], bool(body.skip_determinism_check))


class UpgradeOffer(TypedDict):
    old: str
    new: str | None  # None: the active deployment has no such workflow


async def upgrade_offer(request: web.Request) -> web.Response:
    gateway, workflow_id = request.app[GATEWAY], parameters.execution_id(request)
    workflow = _require_workflow((await gateway.read(workflow_id, ReadExecution(workflow_id))).execution)
    active = await _active_code(gateway, workflow)
    return json_reply(
        UpgradeOffer(old=workflow.component_digest, new=active[1].component_digest if active else None)
    )
