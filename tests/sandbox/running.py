"""Builds one-function deployments, and runs them in a sandbox."""

import itertools
from contextlib import suppress

import msgspec
import psutil

from tekhen.deployment.model import Component, Deployment, Modules, Package
from tekhen.formats.catalog import Function
from tekhen.formats.events import Interrupted, Returned
from tekhen.formats.history import ChildFinished, ChildRequest, DelayFinished, DelayRequest
from tekhen.formats.values import Ok
from tekhen.formats.wit.signature import Param, Signature
from tekhen.sandbox.jobs import ActivityJob, WorkflowJob, Yield
from tekhen.sandbox.server.supervisor import until_stopped

MAIN = "test:app/main.run"
ECHO = "test:app/steps.echo"
IMPORT_ECHO = 'import { echo } from "test:app/steps";'
RECORDED_MS = 1_700_000_000_000

_numbers = itertools.count()


def new_id():
    return f"E_{next(_numbers):026d}"


def deployment(source, kind, *, ok="string", err="string", params=(), modules=None, **settings):
    signature = Signature(tuple(Param(f"p{i}", type_) for i, type_ in enumerate(params)), ok, err)
    code = Modules("main.js", {"main.js": source, **(modules or {})})
    echo = Function(
        ECHO, "stub", Signature((Param("text", "string"),), "string", "string"), "echo", "sha256:1"
    )
    main = Component(Function(MAIN, kind, signature, "main", "sha256:0"), code, **settings)
    return Deployment(Package(""), {MAIN: main, ECHO: Component(echo)})


def function(body):
    prefix = "async " if "await " in body else ""
    return f"export default {prefix}function main(input) {{ {body} }}"


def activity(body=None, *, source=None, args="[]", time_limit_ms=120_000, value_limit=1 << 20, **options):
    code = deployment(source or function(body), "activity", **options)
    return ActivityJob(new_id(), code, MAIN, args, time_limit_ms, value_limit)


def workflow(body=None, *, source=None, args="[]", history=(), responses=(), **options):
    code = deployment(source or IMPORT_ECHO + function(body), "workflow", **options)
    return WorkflowJob(new_id(), code, MAIN, args, RECORDED_MS, 1 << 20, list(history), list(responses), 0)


def answers(commands):
    """The responses of an engine whose children return their argument, and whose delays end at once."""
    responses = []
    for command in commands:
        if isinstance(command, ChildRequest):
            value = msgspec.json.encode(msgspec.json.decode(command.params)[0]).decode()
            responses.append(ChildFinished(command.join_set, command.number, ECHO, 1, Ok(value, "string")))
        elif isinstance(command, DelayRequest):
            responses.append(DelayFinished(command.join_set, command.number, RECORDED_MS))
    return [msgspec.json.encode(response) for response in responses]


async def drive(lane, commands=None, responses=()):
    """Answers every step that `responses` has not. Returns the result, or how the lane was lost."""
    while isinstance(step := await lane.next_yield(), Yield):
        if commands is not None:
            commands.extend(step.commands)
        if step.result is not None:
            return step.result
        responses = [*responses, *answers(step.commands)]
        lane.resume(responses, None)
    return step


async def run(sandbox, job, output=None):
    """`output` collects an activity's lines or a workflow's commands."""
    if isinstance(job, WorkflowJob):
        return await drive(sandbox.start_workflow(job), output, job.responses)
    ending = await run_activity(sandbox, job, ([] if output is None else output).extend)
    return ending.result if isinstance(ending, Returned) else ending


async def run_until_not_interrupted(sandbox, job):
    """Reruns an interrupted job, as the engine does."""
    for _ in range(10):
        if not isinstance(outcome := await run(sandbox, job), Interrupted):
            break
    return outcome


def text(value):
    return Ok(msgspec.json.encode(value).decode(), "string")


def sandbox_processes(kind="", parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if f'"kind":"{kind}' in " ".join(child.cmdline()):
                found.append(child)
    return found


async def run_activity(sandbox, job, on_lines):
    """Cancelling it stops the code."""
    return await until_stopped(lambda on_end: sandbox.start_activity(job, on_lines, on_end))
