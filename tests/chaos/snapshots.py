"""Snapshots and trims every ten seconds, and the loss of every node's disk."""

import shutil
import time
from contextlib import closing

from tests.cli.harness import Account
from tests.harness.server import TOKEN

SETTINGS = {"OBELISK__MAINTENANCE__SNAPSHOTS__SPARE_LOG__SECONDS": "0"}


def wipe_all_nodes(chance, nodes, _brokers, _network):
    for node in nodes:
        node.kill()
        shutil.rmtree(node.data_dir, ignore_errors=True)
    time.sleep(chance.uniform(0, 3))
    for node in nodes:
        node.launch()


def verify(folder, node):
    """Fails unless each partition's state is the fold of its oldest snapshot and the records since."""
    with closing(Account(folder)) as account:
        env = {"OBELISK_API_URL": node.url, "OBELISK_API_TOKEN": TOKEN}
        print(account.run("stream", "verify", env=env).stdout, end="")
