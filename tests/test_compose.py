"""What can be said of compose.yaml and the Dockerfile without a Docker engine."""

import re
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from tekhen.cli.commands.server import run_server
from tekhen.config.settings import ROLES, load_settings
from tests.harness.broker_redpanda import IMAGE

REPO = Path(__file__).parents[1]
SERVICES = yaml.safe_load((REPO / "compose.yaml").read_text())["services"]
NODES = {name: service for name, service in SERVICES.items() if "build" in service}
DOCKERFILE = (REPO / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"\b((?:TEKHEN|OBELISK)_\w+)=(\S+)", DOCKERFILE))


def settings_of(node):
    assert node["command"][:2] == ["server", "run"]
    given = run_server.make_context("run", node["command"][2:]).params
    env = {
        name: re.sub(r"\$\{\w+:(?:-(.*)|\?.*)\}", lambda found: found[1] or "x" * 32, value)
        for name, value in node["environment"].items()
    }
    return load_settings(None, IMAGE_ENV | env, {"--roles": given["roles"]})


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_the_broker_syncs_to_a_named_volume():
    broker = SERVICES["redpanda"]
    assert broker["image"] == IMAGE
    assert "--unsafe-bypass-fsync=false" in broker["command"]
    assert "dev-container" not in " ".join(broker["command"])
    chosen = dict(value.split("=") for flag, value in pairwise(broker["command"]) if flag == "--set")
    assert chosen["redpanda.developer_mode"] == "false"
    assert chosen["redpanda.write_caching_default"] == "false"
    assert broker["volumes"] == ["redpanda:/var/lib/redpanda/data"]


def test_the_broker_is_of_a_series_that_acknowledges_with_the_append_time():
    assert tuple(map(int, IMAGE.rpartition(":v")[2].split("."))) >= (26, 1)


def test_replicas_share_no_port_name_or_data_folder():
    node = SERVICES["node"]
    assert node.keys().isdisjoint({"ports", "container_name", "hostname"})
    assert node["volumes"] == [IMAGE_ENV["TEKHEN_DATA_DIR"]]


def test_the_nodes_fill_every_role_and_can_reach_the_broker_and_each_other():
    every = [settings_of(node) for node in NODES.values()]
    assert {role for settings in every for role in settings.cluster.roles} == set(ROLES)
    for settings in every:
        assert f"internal://{settings.kafka.brokers[0]}," in " ".join(SERVICES["redpanda"]["command"])
        assert (settings.api.host, settings.cluster.advertise) == ("0.0.0.0", None)
        assert f"http://127.0.0.1:{settings.api.port}/readyz" in DOCKERFILE.partition("HEALTHCHECK")[2]


@pytest.mark.parametrize("name", ["TEKHEN_CLUSTER_SECRET", "OBELISK_API_TOKEN"])
def test_secrets_have_no_default(name):
    for node in NODES.values():
        assert node["environment"][name].startswith(f"${{{name}:?")


def test_every_service_has_a_health_check_and_waits_for_the_broker():
    for name, service in SERVICES.items():
        assert name in NODES or "healthcheck" in service
        assert name == "redpanda" or service["depends_on"] == {"redpanda": {"condition": "service_healthy"}}


def test_the_build_context_is_just_what_the_image_copies():
    copied = {
        path for line in re.findall(r"^COPY (?!--)(.+) \S+$", DOCKERFILE, re.M) for path in line.split()
    }
    rules = (REPO / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert [path for path in copied if not (REPO / path).exists()] == []
