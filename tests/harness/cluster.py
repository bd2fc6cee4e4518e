"""Real nodes of one app on a real broker."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from tests.harness.server import Server

SECRET = "the-secret-of-the-test-cluster"


class Cluster(ExitStack):
    """Leaving it stops every node cleanly, and checks that none has logged a traceback."""

    def __init__(self, folder: Path, brokers: str, *, partitions=3, env=None):
        super().__init__()
        self.folder = folder
        self.brokers = brokers
        self.app_name = f"test-{secrets.token_hex(6)}"
        self.nodes = []
        self.env = {
            "TEKHEN_KAFKA": brokers,
            "TEKHEN_CLUSTER_SECRET": SECRET,
            "OBELISK_APP_NAME": self.app_name,
            "OBELISK__KAFKA__PARTITIONS": str(partitions),
            **(env or {}),
        }

    def topic(self, short_name):
        return f"{self.app_name}.{short_name}"

    def node(self, roles="gateway,processor,worker", env=None):
        """A node that has not been started yet."""
        folder = self.folder / f"node-{len(self.nodes) + 1}"
        self.nodes.append(self.enter_context(Server(folder, "--roles", roles, env=self.env | (env or {}))))
        return self.nodes[-1]
