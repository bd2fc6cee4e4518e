"""What the UI's pages need beyond the REST API."""

import asyncio
import time
from collections import Counter
from operator import attrgetter

import msgspec
from aiohttp import web

from tekhen.core import history
from tekhen.core.queries import Bar, CountByDeployment, ListedState, ListExecutions, Page, ReadTimeline
from tekhen.gateway import deployments, parameters
from tekhen.gateway.context import GATEWAY
from tekhen.gateway.replays import whole_recording
from tekhen.gateway.replies import JSON, Refused, json_reply
from tekhen.sandbox.replay import replay
from tekhen.sandbox.supervisor import SandboxUnavailable
from tekhen.store import views
from tekhen.wit.names import snake_case
from tekhen.wit.types import Type, parse_type

MOST_BARS = 50_000
_STUBS_SHOWN = 50
_UNANSWERED = frozenset[ListedState](("pending", "scheduled", "paused"))
_LINES_AROUND = 6
_LINE_CHARS = 400


async def counts(request: web.Request) -> web.Response:
    owners, by_state = request.app[GATEWAY].owners, Counter[str]()
    query = CountByDeployment(
        parameters.flag(request, "show_derived"), parameters.text(request, "ffqn_prefix") or ""
    )
    for answer in await asyncio.gather(*(owners.ask(number, query) for number in range(owners.partitions))):
        for _, state, count in answer:
            by_state[state] += count
    return json_reply(dict(by_state))


async def functions(request: web.Request) -> web.Response:
    """With their types taken apart, for forms."""
    registry = request.app[GATEWAY].deployments
    await registry.catch_up()
    wanted = parameters.text(request, "deployment_id") or registry.active_id
    found = (await deployments.find(request, wanted)).functions if wanted else ()
    shown = [
        {
            "ffqn": each.ffqn,
            "kind": each.kind,
            "params": [
                {"name": one.name, "type": _parts(parse_type(one.type))} for one in each.signature.params
            ],
            "returns": _parts(parse_type(each.signature.return_type)),
        }
        for each in sorted(found, key=attrgetter("ffqn"))
    ]
    return json_reply(shown)


def _parts(of: Type) -> dict[str, object]:
    members = [member and _parts(member) for member in of.members]
    return {"kind": of.kind, "text": of.text, "labels": list(map(snake_case, of.labels)), "members": members}


async def pending_stubs(request: web.Request) -> web.Response:
    """Those that have waited longest, of every deployment."""
    gateway = request.app[GATEWAY]
    await gateway.deployments.catch_up()
    stored, owners = gateway.deployments.stored.values(), gateway.owners
    names = {each.ffqn for deployment in stored for each in deployment.functions if each.kind == "stub"}
    oldest = Page(length=_STUBS_SHOWN)
    queries = [
        ListExecutions(oldest, function=name, states=_UNANSWERED, with_children=True) for name in names
    ]
    answers = await asyncio.gather(
        *(owners.ask(number, query) for query in queries for number in range(owners.partitions))
    )
    stubs = sorted(
        (row for rows in answers for row in rows if row.kind == "stub"), key=attrgetter("created_us")
    )
    return json_reply([views.execution_view(row) for row in stubs[:_STUBS_SHOWN]])


def _execution_id(request: web.Request) -> str:
    return parameters.checked_execution_id(parameters.text(request, "id") or "")


async def timeline(request: web.Request) -> web.Response:
    gateway, top_id = request.app[GATEWAY], _execution_id(request)
    bars: list[Bar] = []
    is_whole = True
    for delays in (False, True):
        page = await gateway.find(top_id, ReadTimeline(top_id, delays))
        bars += page.bars
        while page.next_id and len(bars) < MOST_BARS:
            await asyncio.sleep(0)  # An owner in this process answers without yielding.
            page = await gateway.find(top_id, ReadTimeline(top_id, delays, page.next_id))
            bars += page.bars
        is_whole &= page.next_id is None
    if not bars:
        raise Refused(404, "execution not found")
    view = {"now_us": time.time_ns() // 1000, "is_whole": is_whole, "bars": bars}
    return web.Response(body=msgspec.json.encode(view), content_type=JSON)


async def source_of_step(request: web.Request) -> web.Response:
    """No stack is stored. A replay with this step altered diverges there, and its fault has the line."""
    gateway, version = request.app[GATEWAY], parameters.number(request, "version") or 0
    if gateway.sandbox is None:
        raise Refused(503, "this node has no sandbox")
    async with gateway.replay_slots:
        workflow, recording = await whole_recording(gateway, _execution_id(request))
        if not (version < len(recording.entries) and history.is_step(recording.entries[version])):
            raise Refused(404, "no step has this version")
        recording.entries[version:] = [history.JoinSetCreate(join_set="")]
        deployment = await gateway.deployments.load(workflow.deployment_id)
        try:
            fault = (await replay(gateway.sandbox, recording, deployment)).fault
        except SandboxUnavailable as error:
            raise Refused(503, str(error)) from None
    code = deployment.components[workflow.ffqn].code
    if not (code and fault and fault.step == version and fault.file and fault.line):
        raise Refused(409, "the workflow's code does not replay as far as this step")
    first = max(1, fault.line - _LINES_AROUND)
    lines = code.modules[fault.file].split("\n")[first - 1 : fault.line + _LINES_AROUND]
    cut = [line.rstrip()[:_LINE_CHARS] for line in lines]
    return json_reply({"file": fault.file, "line": fault.line, "first_line": first, "lines": cut})
