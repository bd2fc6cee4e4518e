"""What real servers stored in format 2 opens whole, and its runs finish."""

import asyncio
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tekhen.config.settings import load_settings
from tekhen.log.kafka import topics as kafka_topics
from tekhen.log.kafka.connection import Connection
from tekhen.node.moving.restoring import restore
from tests.cli.harness import REPO, Account
from tests.formats import outcomes, v2_tour
from tests.harness import topics
from tests.harness.clocks import shifted_clock
from tests.harness.cluster import SECRET, Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server

V2 = Path(__file__).parent / "v2"
EMBEDDED, KAFKA = (outcomes.load(V2 / f"{name}.json.gz") for name in ("data-folder", "kafka-app"))


def unpack(name, folder):
    with tarfile.open(V2 / name) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_whole(engine, recorded):
    assert sorted(v2_tour.lasting_ids(engine)) == sorted(recorded["views"]["executions"])
    assert v2_tour.views(engine, recorded["views"]["executions"]) == recorded["views"]
    found = v2_tour.audit(engine)  # A restore adds its pause.
    assert [entry for entry in recorded["audit"] if entry not in found] == []


@pytest.mark.parametrize(("keeps_state", "years_later"), [(True, 0), (False, 0), (False, 5)])
def test_a_killed_servers_data_folder(tmp_path, keeps_state, years_later):
    env = v2_tour.AGELESS | shifted_clock(tmp_path, years_later * 365 * 86_400)
    with Server(tmp_path, env=env) as server:
        unpack("data-folder.tar.gz", server.data_dir)
        if not keeps_state:
            shutil.rmtree(server.data_dir / "state")
        engine = Engine(server.start().url)
        assert_whole(engine, EMBEDDED)
        v2_tour.finish(server.url, EMBEDDED["tours"], EMBEDDED["left"])

        holding = EMBEDDED["views"]["executions"][EMBEDDED["tours"][0]["holding"]]
        callback = urlsplit(holding["state"]["state"]).path
        assert v2_tour.external(server).request("POST", callback, {"ok": "late"}).status == 200


def test_an_exported_history_replays(tmp_path):
    expected = json.dumps({"ok": v2_tour.EVERYTHING})
    with closing(Account(tmp_path)) as account:
        account.run("replay", V2 / "history.json", "-d", V2 / "app" / "deployment.toml", "--expect", expected)


def test_a_kafka_apps_inboxes_fold_as_they_did(tmp_path):
    for inbox in map(dict, KAFKA["inboxes"]):
        expected = inbox.pop("outcomes")
        assert len(expected) > 10
        assert list(outcomes.of_inbox(tmp_path / str(inbox["number"]), **inbox)) == expected


def test_a_kafka_apps_topics(tmp_path, broker):
    """The broker gives the records new times, so only results can be compared."""
    with Cluster(tmp_path, broker.address, partitions=2, env=v2_tour.AGELESS) as cluster:
        settings = load_settings(None, cluster.env)
        asyncio.run(kafka_topics.ensure(Connection(settings), settings))
        node, began_ms = cluster.node(), {}
        url = f"http://{node.env['OBELISK__API__LISTENING_ADDR']}"
        for inbox in KAFKA["inboxes"]:
            payloads = [payload.replace(KAFKA["url"], url).encode() for _, payload in inbox["records"]]
            first, *_ = topics.write(cluster, "inbox", *payloads, partition=inbox["number"])
            began_ms[str(inbox["number"])] = first.timestamp
        control = list(map(json.loads, KAFKA["control"]))
        for record in control:
            if record["type"] == "inbox":
                record["first_record_ms"] = {number: began_ms[number] for number in record["first_record_ms"]}
        topics.write(cluster, "control", *control)
        v2_tour.finish(node.start().url, KAFKA["tours"], KAFKA["left"])


def test_a_clusters_backup(tmp_path, broker):
    backup = unpack("kafka-backup.tar.gz", tmp_path / "backup")
    with Cluster(tmp_path, broker.address, partitions=1, env=v2_tour.AGELESS) as cluster:
        asyncio.run(restore(backup, load_settings(None, cluster.env), SECRET))
        url = cluster.node().start().url
        assert_whole(Engine(url), KAFKA)
        v2_tour.finish(url, KAFKA["tours"], KAFKA["left"])


@pytest.mark.slow
def test_the_recorder_keeps_what_exists():
    command = [sys.executable, "-m", "tests.formats.record"]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 2 and "replace it with --force" in done.stderr
