"""Faults that fall into the middle of a takeover, and the check that the partitions settle afterwards."""

import signal
import time
from contextlib import contextmanager

from tests.harness.ownership import wait_until_spread

_TAKEOVER_WITHIN_S = 8
_SETTLE_S = 400  # A node that has gone silent again and again waits for up to 5 minutes.


@contextmanager
def _frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def stall_node(chance, nodes, _brokers, _network):
    """For about as long as a takeover takes, so that its answer races with the claim."""
    node = chance.choice(nodes)
    for _ in range(3):
        with _frozen(node):
            time.sleep(chance.uniform(1, 2.8))
        time.sleep(chance.uniform(0, 0.5))


def kill_new_owner(chance, nodes, _brokers, _network):
    """The old owner comes back just as the node that replaced it dies."""
    before = {node: node.output.count("Took over") for node in nodes}
    takers, deadline = [], time.monotonic() + _TAKEOVER_WITHIN_S
    with _frozen(chance.choice(nodes)):
        while not takers and time.monotonic() < deadline:
            time.sleep(0.02)
            takers = [node for node in nodes if node.output.count("Took over") > before[node]][:1]
        for node in takers:
            node.kill()
    for node in takers:
        time.sleep(chance.uniform(0, 3))
        node.launch()


def restart_node(chance, nodes, _brokers, _network):
    node = chance.choice(nodes).wait_until_ready()
    node.stop()
    node.launch()


FAULTS = [stall_node, kill_new_owner, restart_node]


def require_spread(nodes, network):
    wait_until_spread(nodes[0], [f"http://{link.address}" for link in network.to_node], _SETTLE_S)
