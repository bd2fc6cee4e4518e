"""A running engine whose deployment can be changed, and a user at its command line."""

import itertools
from contextlib import ExitStack, closing

from tekhen.formats import ids
from tests.cli.harness import Account
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

_PARTITIONS = 3
_PROBE = "t:site/probe.run"


class Site(ExitStack):
    """With `brokers` it has a node for each of `roles`, and the first is the one that clients call."""

    def __init__(self, folder, brokers=None, roles=()):
        super().__init__()
        self._folder = folder
        self._versions = itertools.count(1)
        self._cluster = brokers and self.enter_context(Cluster(folder, brokers, partitions=_PARTITIONS))
        if self._cluster:
            self.nodes = [self._cluster.node(each) for each in roles]
        else:
            self.nodes = [self.enter_context(Server(folder / "server"))]
        (folder / "home").mkdir()
        self.user = self.enter_context(closing(Account(folder / "home")))

    def write(self, app):
        app.activity(_PROBE, "export default () => ''")
        return app.write(self._folder / f"version-{next(self._versions)}")

    def start(self, manifest):
        for node in self.nodes:
            node.launch("-d", manifest)
        for node in self.nodes:
            node.wait_until_ready()
        self.engine = Engine(self.nodes[0].url)
        self.user.env |= {"OBELISK_API_URL": self.engine.url, "OBELISK_API_TOKEN": TOKEN}

    def deploy(self, manifest):
        """On Kafka the running nodes stay up, so their workflows are still parked in lanes."""
        if not self._cluster:
            self.nodes[0].stop()
            self.nodes[0].start("-d", manifest)
            return
        deployer = self._cluster.node("gateway").start("-d", manifest)
        wanted = Engine(deployer.url).get("/v1/deployment-id")
        deployer.stop()
        behind = set(range(_PARTITIONS))

        def has_reached_every_partition():
            probe = self.engine.submit(_PROBE)
            if self.engine.status(probe)["deployment_id"] == wanted:
                behind.discard(ids.partition_of(probe, _PARTITIONS))
            return not behind

        eventually(has_reached_every_partition)

    def upgrades(self, run):
        events = [event["event"] for event in self.engine.events(run)]
        name = "component_upgrade_finished"
        return [event[name]["outcome"] for event in events if name in event]
