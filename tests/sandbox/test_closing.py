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


def test_an_isolate_is_freed_only_once_its_tasks_have_ended():
    command = [sys.executable, "-P", Path(__file__).with_name("close_isolates.py"), *TURNS]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_S).stdout
    assert json.loads(output) == [0] * len(TURNS)
