"""A program that modifies built-ins keeps its isolate, and so its compiled code, if that can be undone."""

import json
import subprocess
import sys

# In a process of its own, since V8 cannot be stopped again. It prints how many lanes each source took.
COUNT_LANES = """
import json, os, queue, sys, time, traceback
from tekhen.deployment.model import Modules
from tekhen.formats.wit.signature import Signature
from tekhen.sandbox import messages
from tekhen.sandbox.child import pool, v8
from tekhen.sandbox.child.live_runs import ActivityRun
from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.runs import LoadedProgram
from tekhen.sandbox.child.scheduler import Scheduler
from tekhen.sandbox.linking import link

sys.excepthook = lambda *error: (traceback.print_exception(*error), os._exit(1))
library, lanes, counts = v8.load(["--single-threaded"]), [], []
start_lane = pool.Lane.start
pool.Lane.start = lambda lane, run: (lanes.append(lane), start_lane(lane, run))
reports = queue.SimpleQueue()
scheduler = Scheduler(lambda written: list(map(reports.put, written)))
settings = messages.Settings("activity", None, None, cores=2)
runs = pool.Pool(library, settings, MemoryGuard(library, None), scheduler)
for patch in json.loads(sys.argv[1]):
    linked = link(Modules("main.js", {"main.js": patch + "; export default () => {}"}))
    program = messages.Program(0, "", Signature(), min_log_level="off", env={}, **vars(linked))
    loaded = LoadedProgram(program, {})
    lanes.clear()
    for number in range(3):
        runs.start(ActivityRun(messages.StartActivity(number, 0, "", "[]", 99, {}, 99_000, 1e99), loaded))
        while scheduler.advance() is not None:
            pass
        while not isinstance(report := reports.get(), messages.Ended):
            pass
        assert type(report.result).__name__ == "Ok", report
        while runs._runs:
            time.sleep(0.001)
    counts.append(len(set(lanes)))
print(counts, flush=True)
os._exit(0)
"""
LANES_FOR_THREE_RUNS = {
    "Array.prototype.mark = 1; Math.max = () => 0; Error.stackTraceLimit = 3": 1,
    "Object.defineProperty(globalThis, Symbol.for('registry'), { value: 1 })": 1,
    "Object.defineProperties(Map.prototype, { mark: { value: 1 } })": 1,
    "Reflect.defineProperty(Set.prototype, 'mark', { get: () => 1 })": 1,
    "Object.freeze(Math)": 3,
    "delete Math.max": 3,
}


def test_only_a_change_that_cannot_be_undone_costs_the_isolate():
    command = [sys.executable, "-c", COUNT_LANES, json.dumps(list(LANES_FOR_THREE_RUNS))]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=60).stdout
    assert dict(zip(LANES_FOR_THREE_RUNS, json.loads(output), strict=True)) == LANES_FOR_THREE_RUNS
