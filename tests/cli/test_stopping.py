"""A stop that hangs."""

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, contextlib, os, signal, sys
from tekhen.cli.local import stopping

async def ignore_cancellation():
    limit = stopping.StopLimit()
    limit.has_node_stopped = sys.argv[1] == "True"
    stopping.on_stop_signal(asyncio.current_task().cancel, limit)
    os.kill(os.getpid(), signal.SIGTERM)
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)

stopping.STOP_WITHIN_S = 0.1
asyncio.run(ignore_cancellation())
"""


@pytest.mark.parametrize(("has_node_stopped", "code"), [(True, 0), (False, 1)])
def test_a_task_that_ignores_cancellation_does_not_keep_the_process(has_node_stopped, code):
    command = [sys.executable, "-c", SCRIPT, str(has_node_stopped)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=50, check=False)
    assert (done.returncode, "did not stop within" in done.stderr) == (code, not has_node_stopped)
