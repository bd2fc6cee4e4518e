"""Nodes in separate roles, and work that travels between them."""

import json
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import manual, topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.mock_http import MockHttp
from tests.harness.ports import free_port
from tests.harness.server import Server
from tests.harness.waiting import eventually

LOOPBACK = [{"pattern": "http://127.0.0.1:*", "methods": "*"}]
SLOTS = 2
OTHER_SECRET = {"TEKHEN_CLUSTER_SECRET": "not-the-secret-of-this-cluster"}


def app(version="first"):
    built = App()
    built.activity("t:c/work.version", f"export default () => '{version}'")
    built.activity(
        "t:c/work.call",
        "export default async (url) => (await fetch(url)).text()",
        {"url": "string"},
        allowed_host=LOOPBACK,
        exec={"lock_expiry": {"minutes": 5}},
    )
    # It is never brief, so a worker that has locked as many as it has slots is full.
    built.activity(
        "t:c/work.block",
        "export default () => new Promise((resolve) => setTimeout(resolve, 1e6))",
        exec={"lock_expiry": {"hours": 1}},
    )
    built.stub("t:c/person.reply")
    built.workflow("t:c/flow.ask", "export default () => obelisk.call('t:c/person.reply', [])")
    built.workflow(
        "t:c/flow.fan-out",
        """
        export default function fanOut(url, count) {
          const set = obelisk.createJoinSet();
          for (let n = 0; n < count; n++) set.submit("t:c/work.call", [`${url}/${n}`]);
          for (let n = 0; n < count; n++) set.joinNext();
          return "done";
        }
        """,
        {"url": "string", "count": "u32"},
    )
    return built


@pytest.fixture(scope="module")
def split(tmp_path_factory, broker):
    """A gateway, two processors and two workers. Only the gateway is given the deployment."""
    folder = tmp_path_factory.mktemp("split")
    env = {
        "OBELISK__LIMITS__ACTIVITIES__V8__COUNT": str(SLOTS),
        "OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": "4",
    }
    with Cluster(folder, broker.address, partitions=4, env=env) as cluster:
        joiners = [cluster.node(role).launch() for role in ("processor", "processor", "worker", "worker")]
        for node in joiners:
            node.wait_until_ready()
        cluster.engine = Engine(cluster.node("gateway").start("-d", app().write(folder / "app")).url)
        eventually(lambda: cluster.engine.request("GET", "/v1/executions").status == 200)
        yield cluster


def hanging_unless_quick(seen):
    return None if seen.target.startswith("/hang") else (200, {}, b"ok")


def test_a_fan_out_is_spread_over_the_workers_and_nothing_runs_twice(split):
    with MockHttp() as mock:
        run = split.engine.submit("t:c/flow.fan-out", mock.url, 300)
        assert split.engine.result(run) == {"ok": "done"}
    assert Counter(seen.target for seen in mock.requests) == {f"/{n}": 1 for n in range(300)}
    children = split.engine.descendants(run)
    executors = {split.engine.events(child)[1]["event"]["locked"]["executor_id"] for child in children}
    assert len(executors) == 2


def test_a_slow_activity_delays_no_other_and_a_cancellation_stops_it(split):
    engine = split.engine
    with MockHttp(hanging_unless_quick) as mock:
        slow = engine.submit("t:c/work.call", f"{mock.url}/hang")
        eventually(lambda: mock.requests, "its code to run")
        assert engine.run("t:c/flow.fan-out", mock.url, 20) == {"ok": "done"}
        assert engine.cancel(slow).status == 200
        assert failure_of(engine.result(slow))["kind"] == "cancelled"
    assert engine.event_names(slow) == ["created", "locked", "cancellation_requested", "finished"]


def test_a_queued_activity_that_is_cancelled_never_starts(split):
    engine = split.engine
    with MockHttp(hanging_unless_quick) as mock:
        blockers = [engine.submit("t:c/work.block") for _ in range(2 * SLOTS)]
        for blocker in blockers:
            engine.wait_for(blocker, "locked")
        queued = engine.submit("t:c/work.call", f"{mock.url}/queued")
        for activity in (queued, *blockers):
            assert engine.cancel(activity).status == 200
        assert engine.run("t:c/flow.fan-out", mock.url, 8) == {"ok": "done"}
    assert engine.event_names(queued) == ["created", "cancellation_requested", "finished"]
    assert "/queued" not in [seen.target for seen in mock.requests]


def test_a_node_without_the_gateway_role_answers_only_probes(split):
    for node in split.nodes[:4]:
        engine = Engine(node.url)
        statuses = [engine.request("GET", path).status for path in ("/healthz", "/readyz", "/v1/executions")]
        assert statuses == [200, 200, 404]
    assert Engine(split.nodes[0].url).request("POST", "/internal/v1/owner", {"partition": 0}).status == 401


def test_a_node_with_another_secret_neither_joins_nor_deploys(split, tmp_path):
    outsider = split.node(env=OTHER_SECRET)
    assert "It needs the same TEKHEN_CLUSTER_SECRET" in outsider.refused_start("-d", app("x").write(tmp_path))
    assert split.engine.run("t:c/work.version") == {"ok": "first"}


def test_a_new_deployment_reaches_every_node_and_an_old_one_changes_nothing(split, tmp_path):
    second = app("second")
    second.activity("t:c/work.large", f"/*{'x' * 3_000_000}*/ export default () => 'whole'")
    with split.node("gateway") as newer:
        newer.start("-d", second.write(tmp_path / "second"))
    eventually(lambda: split.engine.run("t:c/work.version") == {"ok": "second"})
    with split.node("gateway") as older:
        assert "-d changes nothing" in older.start("-d", app().write(tmp_path / "first")).output
        assert Engine(older.url).run("t:c/work.version") == {"ok": "second"}
        eventually(lambda: split.engine.request("GET", "/v1/functions").text.count("work.large"))
        assert Engine(older.url).run("t:c/work.large") == {"ok": "whole"}


def test_followers_move_away_from_a_frozen_owner(split):
    engine, frozen = split.engine, split.nodes[0].process
    runs = [engine.submit("t:c/flow.ask") for _ in range(24)]
    with ThreadPoolExecutor(len(runs)) as pool:
        results = pool.map(engine.result, runs)
        for run in runs:
            engine.wait_for(run, "blocked_by_join_set")
        frozen.send_signal(signal.SIGSTOP)
        try:
            for run in runs:
                path = path_of(f"{run}.o:1-reply_1", "stub")
                eventually(lambda path=path: engine.request("PUT", path, {"ok": "yes"}).status == 200)
            assert list(results) == [{"ok": "yes"}] * len(runs)
        finally:
            frozen.send_signal(signal.SIGCONT)


def test_deleting_the_activities_topic_loses_no_work(split):
    with MockHttp() as mock:
        run = split.engine.submit("t:c/flow.fan-out", mock.url, 400)
        eventually(lambda: mock.requests)
        topics.administer(split, lambda admin: admin.delete_topics([split.topic("activities")]))
        assert split.engine.result(run) == {"ok": "done"}
        assert split.engine.run("t:c/work.call", mock.url) == {"ok": "ok"}


def test_more_nodes_than_partitions_start_at_once_with_the_same_deployment(tmp_path, broker):
    manifest = app().write(tmp_path / "app")
    with Cluster(tmp_path, broker.address, partitions=1) as cluster:
        early_outsider = cluster.node("gateway", env=OTHER_SECRET).start()
        nodes = [cluster.node().launch("-d", manifest) for _ in range(2)]
        engines = [Engine(node.wait_until_ready().url) for node in nodes]
        assert len({re.search(r"deployment: (Dep_\w+)", node.output)[1] for node in nodes}) == 1
        assert [engine.run("t:c/work.version") for engine in engines] == [{"ok": "first"}] * 2

        # It found nobody to turn it away when it started.
        eventually(lambda: early_outsider.output.count("TEKHEN_CLUSTER_SECRET") >= len(nodes))
        for _ in range(2):
            body = {"ffqn": "t:c/flow.ask", "params": []}
            assert Engine(early_outsider.url).request("POST", "/v1/executions", body).status == 503
        named = re.findall(r"the node at (\S+) .*TEKHEN_CLUSTER_SECRET", early_outsider.output)
        assert sorted(named) == sorted(node.url for node in nodes)
        for engine in engines:
            assert [row["ffqn"] for row in engine.get("/v1/executions")] == ["t:c/work.version"] * 2


def test_owners_are_called_at_what_they_advertise_and_a_list_that_lacks_one_is_503(tmp_path, broker):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with Cluster(tmp_path, broker.address, partitions=2) as cluster:
        asking, hidden = cluster.node().launch(), cluster.node("processor").launch("--advertise", nowhere)
        engine = Engine(asking.wait_until_ready().url)
        hidden.wait_until_ready()
        refusal = eventually(
            lambda: (reply := engine.request("GET", "/v1/executions")).status != 200 and reply
        )
        assert refusal.status == 503
        (far,) = [
            each["number"] for each in engine.get("/v1/cluster")["partitions"] if each["owner"] == nowhere
        ]
        cause = f"this node cannot reach the owner of partition {far} at {nowhere}"
        assert refusal.json == {"err": f"storage is unavailable: {cause}"}
        hidden.stop()
        eventually(lambda: engine.request("GET", "/v1/executions").status == 200)  # once it has rebalanced
        assert engine.get("/v1/executions") == []


def test_the_commands_in_the_manual_start_a_cluster(tmp_path, broker):
    page = manual.page("kafka.md").read_text()
    page = page.replace("localhost:9092", broker.address).replace(
        "deployment.toml", str(app().write(tmp_path))
    )
    with Cluster(tmp_path, broker.address, env={"TEKHEN_KAFKA": ""}) as cluster:
        commands = re.findall(r"^tekhen server run (.+)", page, re.MULTILINE)
        nodes = [
            cluster.enter_context(Server(tmp_path / str(number), *command.split(), env=cluster.env)).launch()
            for number, command in enumerate(commands)
        ]
        gateway, _ = (node.wait_until_ready() for node in nodes)
        assert Engine(gateway.url).run("t:c/work.version") == {"ok": "first"}


def test_a_worker_that_stops_leaves_its_group_before_it_hands_back_its_activities(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1) as cluster, MockHttp(hanging_unless_quick) as mock:
        owner = cluster.node("gateway,processor").launch("-d", app().write(tmp_path / "app"))
        worker, engine = cluster.node("worker").start(), Engine(owner.wait_until_ready().url)
        slow = engine.submit("t:c/work.call", f"{mock.url}/hang")
        eventually(lambda: mock.requests)
        worker.stop()
        engine.wait_for(slow, "pending_at")
        assert any(b"its worker stopped it" in record.value for record in topics.read(cluster, "inbox"))
        # The new offer is still there for the next worker.
        group = f"{cluster.app_name}.workers"
        (read,) = topics.administer(cluster, lambda admin: admin.list_consumer_group_offsets(group)).values()
        assert {
            json.loads(each.value)["version"] for each in topics.read(cluster, "activities")[: read.offset]
        } == {0}
