"""Deleting deployments over REST and with the commands, on both logs."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tekhen import Client
from tekhen.deployment.model import digest_of
from tekhen.deployment.verify import Options, load
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

SAY, WAIT = "t:d/flow.say", "t:d/flow.wait"
SHARED = "export const shared = 1;\n"


def own_file(word):
    return f"export const word = '{word}';\n"


class Site:
    """Deployments go to one node, and all else to another if there is one."""

    def __init__(self, servers, folder):
        self.servers, self.folder, self.engine = servers, folder, Engine(servers[-1].url)

    def store(self, word):
        app = App()
        app.file("word.js", own_file(word))
        app.file("shared.js", SHARED)
        app.workflow(
            SAY, "import { word } from './word.js'; import './shared.js'; export default () => word;"
        )
        app.workflow(
            WAIT, "import './word.js'; export default () => { obelisk.sleep({ hours: 1 }); return ''; };"
        )
        app.table("cron", name="yearly", ffqn=SAY, schedule="@yearly")
        package = load(app.write(self.folder / word), Options()).package
        with Client(self.servers[0].url, TOKEN) as client:
            return client.submit_deployment(package.manifest, package.files)

    def switch(self, deployment_id):
        return self.engine.request("PUT", f"/v1/deployments/{deployment_id}/switch", {"apply": True})

    def apply(self, word):
        deployment_id = self.store(word)
        assert self.switch(deployment_id).status == 200
        return deployment_id

    def delete(self, deployment_id, **query):
        return self.engine.request("DELETE", f"/v1/admin/deployments/{deployment_id}", **query)

    def retain(self, **body):
        return self.engine.request("POST", "/v1/admin/deployments/retain", body)

    def stored(self):
        return [each["deployment_id"] for each in self.engine.get("/v1/deployments", length=100)][::-1]

    def has_file(self, text):
        return self.engine.request("GET", f"/v1/files/{digest_of(text.encode())}").status == 200

    def tekhen(self, *arguments, status=0):
        env = {"OBELISK_API_URL": self.engine.url, "OBELISK_API_TOKEN": TOKEN}
        command = [sys.executable, "-m", "tekhen", "admin", "deployments", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout if status == 0 else done.stderr


@pytest.fixture(scope="module", params=["embedded", pytest.param("kafka", marks=pytest.mark.slow)])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        if request.param == "kafka":
            cluster = stack.enter_context(Cluster(folder, request.getfixturevalue("broker").address))
            servers = [cluster.node(), cluster.node("gateway")]
        else:
            servers = [stack.enter_context(Server(folder))]
        for server in servers:
            server.launch()
        yield Site([server.wait_until_ready() for server in servers], folder)


def test_an_unused_one_goes_with_the_files_that_only_it_had(site):
    old, active = site.apply("old"), site.apply("active")  # The cron's driver stays on the old one.
    assert site.delete(active)[:2] == (412, f'{{"err":"{active} is active"}}')

    assert site.delete(old).json == {"deleted": True, "already_deleted": False, "deleted_execution_trees": 0}

    assert site.delete(old).json["already_deleted"]
    assert old not in site.stored()
    assert (site.has_file(own_file("old")), site.has_file(SHARED)) == (False, True)
    assert (site.switch(old).status, site.engine.request("GET", f"/v1/deployments/{old}").status) == (
        410,
        410,
    )
    assert site.engine.request("PUT", f"/v1/deployments/{old}", {"deployment_toml": ""}).status == 410
    assert site.delete("Dep_" + "0" * 26).status == 404
    assert site.apply("old") != old
    assert site.engine.run(SAY) == {"ok": "old"}


def test_executions_keep_their_code_until_they_are_deleted_too(site):
    engine, used = site.engine, site.apply("used")
    engine.result(finished := engine.submit(SAY))
    waiting = engine.wait_for(engine.submit(WAIT), "blocked_by_join_set")
    site.apply("newer")
    engine.result(other := engine.submit(SAY))

    assert "has executions, which need its code" in site.tekhen("delete", used, status=1)
    assert site.delete(used, force_non_terminal=True).status == 412
    refusal = site.delete(used, delete_executions=True)
    assert (refusal.status, waiting in refusal.text) == (412, True)
    assert engine.request("PUT", path_of(finished, "replay")).status == 200

    output = site.tekhen("delete", used, "--delete-executions", "--force")

    assert output == f"Deleted {used} and 2 execution trees\n"
    statuses = [engine.request("GET", path_of(run, "status")).status for run in (finished, waiting, other)]
    assert statuses == [410, 410, 200]


def test_retain_goes_in_batches_and_skips_what_is_in_use(site):
    site.apply("first")
    site.tekhen("retain", "--count", "0", "--delete-executions", "--force")
    used = site.stored()[0]
    site.engine.run(SAY)
    active, _, _, newest = site.apply("second"), site.store("a"), site.store("b"), site.store("c")
    before = site.stored()

    dry_run = json.loads(site.tekhen("retain", "--count", "1", "--batch-size", "1", "--dry-run", "--json"))
    assert (dry_run["deleted_deployments"], dry_run["retained"], site.stored()) == (2, 3, before)
    assert site.retain(max_age_seconds=3600).json["deleted_deployments"] == 0
    assert [site.retain(**body).status for body in ({}, {"retain_count": 1, "batch_size": 0})] == [412, 400]

    output = site.tekhen("retain", "--count", "1", "--batch-size", "1")

    assert output == "Deleted 2 deployments, leaving 3.\nSkipped 1 deployment with executions.\n"
    assert site.stored() == [used, active, newest]


def test_retention_deletes_only_unused_ones(tmp_path):
    env = {
        "OBELISK__MAINTENANCE__GC__INTERVAL__MILLISECONDS": "50",
        "OBELISK__MAINTENANCE__GC__RETENTION__DEPLOYMENTS__MAX_COUNT": "1",
    }
    with Server(tmp_path, env=env) as server:
        site = Site([server.start()], tmp_path)
        used = site.apply("used")
        site.engine.result(run := site.engine.submit(SAY))
        unused, active, newest = site.apply("unused"), site.apply("active"), site.store("newest")
        assert site.stored() == [used, unused, active, newest]
        server.stop()

        server.env["OBELISK__MAINTENANCE__GC__RETENTION__DEPLOYMENTS__ENABLED"] = "true"
        server.start()

        eventually(lambda: site.stored() == [used, active, newest], "the unused one to go")
        assert site.engine.request("PUT", path_of(run, "replay")).status == 200
