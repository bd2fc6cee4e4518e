"""`tekhen topics`, the flags and settings of a cluster, and `make cluster`."""

import json
import os
import re
import shlex
import signal
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tekhen.config.settings import load_settings
from tests.cli.harness import REPO, Account, shell_blocks
from tests.harness import manual
from tests.harness.ports import free_port

SECRET = "sixteen-or-more-characters"


@pytest.fixture
def account(tmp_path):
    with closing(Account(tmp_path)) as fresh:
        yield fresh


def test_the_pages_commands_make_topics_that_pass(account, broker, app_name):
    account.env |= {"TEKHEN_KAFKA": broker.address, "OBELISK_APP_NAME": app_name}
    account.env["OBELISK__KAFKA__PARTITIONS"] = "1"
    assert len(account.json("topics", "check", code=1)["faults"]) == 9
    (script,) = shell_blocks(manual.page("topics.md"))
    output = account.shell(script).stdout
    assert output.count(f"Created {app_name}.") == 9
    assert output.endswith(f"The topics of {app_name} are in order.\n" * 2)
    assert account.json("topics", "apply") == {"changes": [], "faults": []}


def test_show_needs_no_broker_and_follows_the_settings(account):
    (account.home / "server.toml").write_text(
        'app_name = "shop"\nkafka.partitions = 5\nlimits.max_persisted_value_size_bytes = 2_097_152'
    )
    plan = account.json("topics", "show", "-s", "server.toml")
    inbox = next(topic for topic in plan["topics"] if topic["name"] == "shop.inbox")
    assert (inbox["partitions"], inbox["replication_factor"]) == (5, 3)
    assert inbox["settings"].items() >= {"max.message.bytes": "10485760", "min.insync.replicas": "2"}.items()
    for tool, program in [("kafka", "kafka-topics.sh"), ("rpk", "rpk")]:
        lines = account.run("topics", "show", "-s", "server.toml", "--commands", tool).stdout.splitlines()
        (words,) = [words for words in map(shlex.split, lines[:8]) if "shop.inbox" in words]
        assert (words[0], "retention.ms=-1" in words) == (program, True)
        assert len(lines) == 9 + sum(len(role["acls"]) for role in plan["roles"])


@pytest.mark.parametrize(
    ("command", "code", "expected"),
    [
        ("topics check", 2, "name the brokers with --kafka"),
        ("topics check --kafka DEAD", 1, "no Kafka broker answers"),
        ("topics check --kafka no-port", 1, "--kafka: kafka.brokers: expected host:port"),
        ("server run --roles worker", 2, "--roles needs Kafka"),
        ("server run --advertise http://127.0.0.1:1", 2, "--advertise needs Kafka"),
        ("server run --kafka DEAD --roles wroker", 1, "did you mean worker?"),
        ("server run --kafka DEAD --advertise 127.0.0.1", 1, "expected a URL with no path"),
        ("server run --kafka DEAD --clean-sqlite-directory", 2, "cannot erase history on Kafka"),
        ("server run --kafka DEAD", 1, "TEKHEN_CLUSTER_SECRET: make one with `tekhen generate token`"),
    ],
)
def test_a_wrong_command_is_explained(account, command, code, expected):
    words = command.replace("DEAD", f"127.0.0.1:{free_port()}").split()
    assert expected in account.run(*words, code=code).stderr


def test_a_short_secret_is_refused_without_being_shown(account):
    env = {"TEKHEN_KAFKA": f"127.0.0.1:{free_port()}", "TEKHEN_CLUSTER_SECRET": "only-15-letters"}
    errors = account.run("server", "run", env=env, code=1).stderr
    assert "16 or more" in errors
    assert "only-15-letters" not in errors


def test_run_stays_embedded(account):
    manifest = REPO / "examples" / "trip" / "deployment.toml"
    env = {"TEKHEN_KAFKA": f"127.0.0.1:{free_port()}", "OBELISK__CLUSTER__ROLES": "worker"}
    done = account.run("run", "-d", manifest, ".../flights.quote", '["Puffin", "Oslo"]', env=env)
    assert json.loads(done.stdout)["price"] == 160


def test_flags_win_over_variables_and_those_over_the_file(tmp_path):
    file = tmp_path / "server.toml"
    file.write_text(
        '[kafka]\nbrokers = ["file:1"]\ntls.ca_file = "ca.pem"\n'
        'sasl = { mechanism = "PLAIN", username = "u" }'
    )
    env = {"OBELISK__KAFKA__SASL__PASSWORD": "1234567", "TEKHEN_CLUSTER_SECRET": SECRET}
    settings = load_settings(file, env)
    assert (settings.kafka.brokers, settings.kafka.sasl.password) == (("file:1",), "1234567")
    assert (settings.kafka.tls.is_on, settings.kafka.tls.ca_file) == (True, str(tmp_path / "ca.pem"))
    assert not re.search(f"1234567|{SECRET}", repr(settings))
    env["TEKHEN_KAFKA"] = "a:1, [::1]:2"
    assert load_settings(file, env, {"--kafka": None}).kafka.brokers == ("a:1", "[::1]:2")
    assert load_settings(file, env, {"--kafka": "flag:3"}).kafka.brokers == ("flag:3",)


def test_make_cluster_does_what_it_prints_and_leaves_nothing(account, broker_programs):
    recipe = re.search(r"^cluster:.*\n\t@\$\(BIN\)/python (.+)", (REPO / "Makefile").read_text(), re.M)[1]
    # The broker's jars are in the real user's cache.
    own = dict(os.environ) | account.env | {"HOME": str(Path.home())}
    cluster = account.start(*recipe.split(), program=sys.executable, cwd=REPO, env=own)
    try:
        folder = Path(cluster.expect(r"The logs are in (\S+)\. Ctrl-C")[1])
        started = psutil.Process(cluster.process.pid).children()
        output = account.shell("\n".join(re.findall(r"^  (.+)", cluster.output, re.M))).stdout
    finally:
        code = cluster.stop(signal.SIGINT)
    assert output.count('OK: {"booking"') == 2
    assert "The topics of tekhen are in order." in output
    assert (code, folder.exists()) == (0, False)
    assert [process for process in started if process.is_running()] == []
