"""mini-racer frees a context without waiting for its tasks, and one that has just begun then crashes."""

import json
import subprocess
import sys
from pathlib import Path

from tests.harness.waiting import PATIENCE_S

TURNS = [
    "started()",
    "started(); for (;;);",
    "Promise.resolve().then(() => { started(); for (;;); })",
    "started(); const again = () => Promise.resolve().then(again); again()",
    "for (let n = 0; n < 1e4; n++) Promise.resolve().then(() => { started(); for (;;); })",
    "started(); for (;;) try { for (;;); } finally { continue; }",
]


def measure(function, *turns):
    command = [sys.executable, "-P", Path(__file__).with_name("close_isolates.py"), function, *turns]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_S).stdout)


def test_an_isolate_is_freed_only_once_its_tasks_have_ended():
    assert measure("tasks_left", *TURNS) == [0] * len(TURNS)


def test_a_job_that_is_left_in_a_closing_isolate_cannot_pile_up_buffers():
    job = "const kept = []; while (kept.length < 30) kept.push(new ArrayBuffer(64 << 20)); started();"
    assert measure("host_calls", f"Promise.resolve().then(() => {{ {job} }}); started(); for (;;);") == [1]
