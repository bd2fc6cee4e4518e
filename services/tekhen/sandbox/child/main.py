"""A sandbox process for JavaScript. It serves one kind of run."""

import threading
from typing import NoReturn

from msgspec import json

from tekhen.formats.catalog import Function
from tekhen.sandbox import messages
from tekhen.sandbox.child import serving, v8
from tekhen.sandbox.child.live_runs import ActivityRun, WebhookRun
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.pool import Pool
from tekhen.sandbox.child.runs import LoadedProgram, WorkflowRun
from tekhen.sandbox.child.scheduler import Scheduler

_STACK_BYTES = 512 << 10
# After these the server no longer counts the run as running, and would not mark it after a crash.
_PAUSES = (
    messages.Yielded,
    messages.Waiting,
    messages.CallWanted,
    messages.Streamed,
    messages.Ended,
    messages.Responded,
)


def _flags(heap_limit_bytes: int | None) -> list[str]:
    flags = [
        "--single-threaded",
        # A small young generation, collected early, keeps parked lanes small.
        "--max-semi-space-size=1",
        "--minor-gc-task-trigger=15",
        # The pool would keep the pages of closed lanes for ever.
        "--no-memory-pool",
    ]
    if heap_limit_bytes is not None:
        # V8's own limit aborts the process, so it has to lie well above the one that ends a run.
        flags.append(f"--max-old-space-size={2 * (heap_limit_bytes >> 20) + 256}")
    return flags


class Child:
    def __init__(self, settings: messages.Settings, pipes: serving.Pipes) -> None:
        self._pipes = pipes
        self._catalogs: dict[int, dict[str, Function]] = {}
        self._programs: dict[int, dict[str, LoadedProgram]] = {}
        self._v8 = v8.load(_flags(settings.heap_limit_bytes))
        self._memory = MemoryGuard(self._v8, settings.budget_bytes)
        self.scheduler = Scheduler(self._write)
        self._pool = Pool(self._v8, settings, self._memory, self.scheduler)

    def _write(self, reports: list[messages.ToParent]) -> None:
        if len(reports) > 1 or isinstance(reports[0], _PAUSES):
            self._memory.check()
            if self._memory.is_short:
                reports = [
                    messages.Waiting(each.run, is_short_of_memory=True)
                    if isinstance(each, messages.Waiting)
                    else each
                    for each in reports
                ]
        self._pipes.send(*reports)

    def handle(self, message: messages.ToChild) -> None:
        match message:
            case (
                messages.Resume()
                | messages.Chunk()
                | messages.Fetched()
                | messages.Answered()
                | messages.StreamClosed()
            ):
                self._pool.deliver(message)
            case messages.StartActivity():
                self._pool.start(ActivityRun(message, self._programs[message.deployment][message.ffqn]))
            case messages.StartWebhook():
                self._pool.start(WebhookRun(message, self._programs[message.deployment][message.name]))
            case messages.StartWorkflow():
                self._pool.start(WorkflowRun(message, self._programs[message.deployment][message.ffqn]))
            case messages.Stop():
                self._pool.stop(message.run)
            case messages.Catalog():
                self._catalogs[message.deployment] = message.functions
                self._programs[message.deployment] = {}
            case messages.Program():
                loaded = LoadedProgram(message, self._catalogs[message.deployment])
                self._programs[message.deployment][message.name] = loaded
            case messages.Forget():
                del self._catalogs[message.deployment], self._programs[message.deployment]
            case messages.StartCheck():
                threading.Thread(target=self._check, args=[message]).start()
            case _:
                raise TypeError(f"{type(message).__name__} is not for this kind of process")

    def _check(self, check: messages.StartCheck) -> None:
        from tekhen.sandbox.child.syntax import find_faults

        self.scheduler.send(messages.Checked(check.run, find_faults(self._v8, self._memory, check.scripts)))


def main(settings_json: str) -> NoReturn:
    pipes = serving.set_up(_STACK_BYTES)
    child = Child(json.decode(settings_json, type=messages.Settings), pipes)
    pipes.serve(child.handle, child.scheduler.advance)
