"""Snapshots and trims every ten seconds, and the loss of every node's disk."""

import shutil
import subprocess
import sys
import time

from tests.harness.engine import Engine
from tests.harness.server import TOKEN

_TRIES = 5
SETTINGS = {"OBELISK__MAINTENANCE__SNAPSHOTS__SPARE_LOG__SECONDS": "0"}


def wipe_all_nodes(chance, nodes, _brokers, _network):
    for node in nodes:
        node.kill()
        shutil.rmtree(node.data_dir, ignore_errors=True)
    time.sleep(chance.uniform(0, 3))
    for node in nodes:
        node.launch()


def findings(node):
    """Each partition must have been trimmed, and be the fold of its oldest snapshot and the records since."""
    for partition in Engine(node.url).get("/v1/streams/inbox")["partitions"]:
        if not partition["first"]:
            yield f"partition {partition['number']} was never trimmed"
    command = [sys.executable, "-m", "tekhen", "stream", "verify"]
    env = {"OBELISK_API_URL": node.url, "OBELISK_API_TOKEN": TOKEN, "HOME": node.env["HOME"]}
    for _ in range(_TRIES):  # A trim may overtake it.
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if not done.returncode or "differs" in done.stdout:
            break
    print(done.stdout, end="")
    if done.returncode:
        yield f"stream verify: {done.stderr}"
