"""Puts a link in front of each node, and one between each node and each broker."""

from contextlib import ExitStack, contextmanager

from tests.harness.links import Link, put_link_before
from tests.harness.ports import free_port


class Network(ExitStack):
    """Clients and the brokers' own traffic do not pass through it."""

    def __init__(self, node_count):
        super().__init__()
        self.to_node = []
        self.to_brokers = [[] for _ in range(node_count)]

    def add_broker(self, broker):
        """A broker tells a client where to connect, so it needs a listener for each node."""
        bound = [broker.properties["listeners"]]
        advertised = [f"PLAINTEXT://{broker.address}"]
        names = ["PLAINTEXT", "CONTROLLER"]
        for number, links in enumerate(self.to_brokers):
            links.append(link := self.enter_context(Link(f"127.0.0.1:{free_port()}")))
            names.append(name := f"NODE{number}")
            bound.append(f"{name}://{link.target}")
            advertised.append(f"{name}://{link.address}")
        broker.properties |= {
            "listeners": ",".join(bound),
            "advertised.listeners": ",".join(advertised),
            "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in names),
            "num.network.threads": 1,
        }
        return broker

    def add_node(self, node):
        node.env["TEKHEN_KAFKA"] = ",".join(link.address for link in self.to_brokers[len(self.to_node)])
        self.to_node.append(self.enter_context(put_link_before(node)))
        return node


@contextmanager
def cut(links):
    for link in links:
        link.cut()
    try:
        yield
    finally:
        for link in links:
            link.restore()
