"""Redpanda in a container. It is as durable as the one in compose.yaml."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.harness.ports import free_port
from tests.harness.waiting import PATIENCE_S, eventually

IMAGE = "redpandadata/redpanda:v26.1.14"


@cache
def docker_runs():
    configured = os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()
    if not (configured and shutil.which("docker")):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


class Redpanda:
    """Its data lives in the container, which testcontainers removes when this process ends."""

    def __init__(self):
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._container = None

    def start(self):
        from testcontainers.core.container import DockerContainer

        if self._container:
            self._docker.start()
        else:
            command = (
                "redpanda start --smp=1 --memory=2G --reserve-memory=0M --overprovisioned --check=false"
                " --unsafe-bypass-fsync=false"
                f" --kafka-addr=0.0.0.0:9092 --advertise-kafka-addr={self.address}"
                " --set redpanda.developer_mode=false"
                " --set redpanda.write_caching_default=false"
                " --set redpanda.auto_create_topics_enabled=false"
                " --set redpanda.group_initial_rebalance_delay=0"
                " --set redpanda.group_min_session_timeout_ms=1000"
                " --set redpanda.topic_partitions_per_shard=10000"
                " --set redpanda.topic_memory_per_partition=10240"
            )
            container = DockerContainer(IMAGE).with_command(command)
            self._container = container.with_bind_ports(9092, ("127.0.0.1", self._port)).start()
        healthy = ["rpk", "cluster", "health", "--exit-when-healthy"]
        eventually(lambda: self._docker.exec_run(healthy).exit_code == 0, "Redpanda to start", 2 * PATIENCE_S)
        return self

    @property
    def _docker(self):
        return self._container.get_wrapped_container()

    def stop(self):
        self._docker.stop(timeout=PATIENCE_S)

    def kill(self):
        self._docker.stop(timeout=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._container:
            self._container.stop()
