"""Takeovers between real nodes. The groups wait for a lost member for longer than a test would."""

import signal
from itertools import count

from tekhen.formats import ids
from tests.cli.debugger.shop import metric
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.mock_http import MockHttp
from tests.harness.ownership import wait_until_spread
from tests.harness.waiting import PATIENCE_S, eventually
from tests.harness.workload import RetryingEngine

PARTITIONS = 3
ENV = {"OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": str(3 * PATIENCE_S)}
APP = App()
WORK = APP.activity("t:s/work.do", "export default () => 'done'")
CALL = APP.activity(
    "t:s/work.call",
    "export default async (url) => (await fetch(url)).text()",
    {"url": "string"},
    allowed_host=[{"pattern": "http://127.0.0.1:*", "methods": "*"}],
    exec={"lock_expiry": {"minutes": 5}},
)
FLOW = APP.workflow("t:s/flow.run", f"export default () => obelisk.call('{WORK}', [])")
IDS = (f"E_{number:026}" for number in count())


def submit_on(engine, partition, ffqn, *params):
    run = next(each for each in IDS if ids.partition_of(each, PARTITIONS) == partition)
    assert engine.request("PUT", path_of(run), {"ffqn": ffqn, "params": params}).status in (200, 201)
    return run


def run_everywhere(engine):
    runs = [submit_on(engine, number, ffqn) for number in range(PARTITIONS) for ffqn in (FLOW, WORK)]
    assert [engine.result(run) for run in runs] == [{"ok": "done"}] * len(runs)


def folders(node):
    return {int(path.name.removeprefix("partition-")) for path in node.data_dir.glob("state/partition-*")}


def test_partitions_are_spread_taken_over_and_handed_back(tmp_path, broker):
    with (
        Cluster(tmp_path, broker.address, partitions=PARTITIONS, env=ENV) as cluster,
        MockHttp(lambda _seen: None) as mock,
    ):
        first = cluster.node().start("-d", APP.write(tmp_path / "app"))
        engine = RetryingEngine([first.url])
        assert folders(first) == {0, 1, 2}
        hanging = [submit_on(engine, number, CALL, mock.url) for number in range(PARTITIONS)]
        eventually(lambda: len(mock.requests) == PARTITIONS)

        second, third = (cluster.node("processor").launch() for _ in range(2))
        urls = [node.wait_until_ready().url for node in (first, second, third)]
        wait_until_spread(first, urls)

        def has_no_spare_files():
            described = engine.get("/v1/cluster")["nodes"]
            held = {each["url"]: {*each["partitions"], *each["standby_partitions"]} for each in described}
            stored = {node.url: folders(node) for node in cluster.nodes}
            return held == stored and sum(map(len, stored.values())) == 2 * PARTITIONS

        eventually(has_no_spare_files)
        eventually(lambda: sum(metric(node, "partition_standby") for node in cluster.nodes) == PARTITIONS)

        losses = second.output.count("Lost partition")
        second.process.send_signal(signal.SIGSTOP)
        try:
            run_everywhere(engine)
        finally:
            second.process.send_signal(signal.SIGCONT)
        assert metric(first, "takeovers_total") + metric(third, "takeovers_total") >= 1
        assert "as its owner had gone silent" in first.output + third.output
        eventually(lambda: second.output.count("Lost partition") > losses, "the old owner to yield")

        third.kill()
        run_everywhere(engine)

        # Renewals have followed the partitions: they are also how a cancellation reaches a worker.
        assert len(mock.requests) == PARTITIONS
        for run in hanging:
            assert engine.cancel(run).status == 200
            engine.result(run)
            assert engine.event_names(run) == ["created", "locked", "cancellation_requested", "finished"]
        second.kill()
        first.kill()


def test_activities_run_while_the_workers_group_waits_for_a_lost_member(tmp_path, broker):
    def group_state():
        group = f"{cluster.app_name}.workers"
        (answer,) = topics.administer(cluster, lambda admin: admin.describe_consumer_groups([group]))
        _, _, state, _, _, members, *_ = answer.groups[0]
        return state, len(members)

    with Cluster(tmp_path, broker.address, partitions=PARTITIONS, env=ENV) as cluster:
        owner = cluster.node("gateway,processor").launch("-d", APP.write(tmp_path / "app"))
        worker = cluster.node("worker").start()
        eventually(lambda: group_state() == ("Stable", 1))
        worker.kill()
        worker.start()
        eventually(lambda: group_state() == ("PreparingRebalance", 2))
        run_everywhere(Engine(owner.wait_until_ready().url))
        worker.kill()


def test_a_processor_with_the_address_of_another_says_so(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1, env=ENV) as cluster:
        first = cluster.node("processor").start()
        second = cluster.node("processor").launch("--advertise", first.url)
        eventually(lambda: f"processor has this node's address, {first.url}" in first.output + second.output)
        second.kill()
        first.kill()
