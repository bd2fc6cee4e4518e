"""A node takes only the work that it has the variables and secrets for."""

from types import SimpleNamespace

import pytest

from tekhen.log.kafka.offers import TopicOffers
from tekhen.protocol.offers import Offer
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.hooks import Hooks
from tests.harness.ports import free_port
from tests.harness.server import Server
from tests.harness.waiting import eventually

SECRET, VARIABLE, SCRIPT = "t:l/work.secret", "t:l/work.variable", "t:l/work.script"
PLAIN, FLOW = "t:l/work.plain", "t:l/flow.relay"
HOSTS = [{"pattern": "pay.example", "methods": "*", "secrets": ["PAY_KEY"], "replace_in": ["headers"]}]
NEEDED = {"PAY_KEY": "pay-key-4eC39HqLyjW", "REGION": "north"}
TYPE_OF_KEY = "export default () => typeof process.env.PAY_KEY"


def test_in_a_cluster_the_others_take_what_a_node_leaves(tmp_path, broker):
    app = App()
    app.activity(SECRET, TYPE_OF_KEY, allowed_host=HOSTS)
    app.activity(VARIABLE, "export default () => `${process.env.REGION}`", env_vars=["REGION"])
    app.activity(PLAIN, "export default () => 'plain'", env_vars=[{"key": "REGION", "optional": True}])
    app.workflow(FLOW, "import { secret } from 't:l/work'; export default () => secret();")
    script = "#!/bin/sh\ngrep -c PAY_KEY"
    app.table("activity_exec", ffqn=SCRIPT, content=script, return_type="result<u8>", secrets=["PAY_KEY"])
    for path, keys in {"needy": {"allowed_host": HOSTS}, "plain": {}}.items():
        code = "export default () => new Response(typeof process.env.PAY_KEY)"
        app.table("webhook_endpoint_js", name=path, content=code, routes=[f"/{path}"], **keys)

    with Cluster(
        tmp_path, broker.address, partitions=2, env={"OBELISK__ALLOW_EXEC_ACTIVITIES": "true"}
    ) as cluster:
        lacking = cluster.node(env={"OBELISK__EXTERNAL__LISTENING_ADDR": f"127.0.0.1:{free_port()}"}).start()
        manifest = app.write(tmp_path / "app")
        cluster.node("gateway", NEEDED).start("-d", manifest).stop()
        engine, hooks = Engine(lacking.url), Hooks(lacking)
        eventually(lambda: hooks.get("/plain").status == 200, "the deployment to arrive")
        assert hooks.get("/needy").status == 503

        runs = [engine.submit(ffqn) for ffqn in (SECRET, VARIABLE, SCRIPT, FLOW)]
        assert engine.run(PLAIN) == {"ok": "plain"}
        for name in ("work.secret", "work.variable", "work.script", "needy"):
            eventually(lambda name=name: lacking.output.count(f"this node leaves {name} of Dep_") == 1, name)
        assert "PAY_KEY is not set" in lacking.output.partition("leaves work.secret")[2].splitlines()[1]
        child = engine.wait_for(f"{runs[3]}.o:1-secret_1")
        assert [engine.event_names(run) for run in (*runs[:3], child)] == [["created"]] * 4

        cluster.node("worker", NEEDED).start()
        results = [engine.result(run) for run in runs]
        assert results == [{"ok": "string"}, {"ok": "north"}, {"ok": 1}, {"ok": "string"}]


async def test_an_offers_repeats_reach_every_partition_in_turn():
    offers, reached = TopicOffers(SimpleNamespace(topic=str), 12, 0), []
    for repeat in range(1, 13):
        offers.put(Offer("another", 0, PLAIN))
        offers.put(Offer("left", 0, SECRET), repeat=repeat)
        reached.append(offers._unsent["left"].partition)
    assert sorted(reached) == list(range(12))


@pytest.mark.slow
def test_old_code_waits_for_its_secret_and_holds_up_no_newer_code(tmp_path):
    old, new = App(), App()
    pinned = {"locking_strategy": "by_component_digest"}
    old.activity(SECRET, TYPE_OF_KEY, allowed_host=HOSTS, exec=pinned)
    new.activity(SECRET, "export default () => 'new'", exec=pinned)
    with Server(tmp_path, env=NEEDED) as server:
        engine = Engine(server.start("-d", old.write(tmp_path / "old")).url)
        runs = [engine.submit(SECRET, paused=True) for _ in range(70)]  # more than are offered at a time
        server.stop()
        key = server.env.pop("PAY_KEY")
        server.start("-d", new.write(tmp_path / "new"))
        for run in runs:
            engine.unpause(run)
        assert engine.run(SECRET) == {"ok": "new"}
        eventually(lambda: "this node leaves work.secret" in server.output)
        assert {engine.wait_for(run) for run in runs} == set(runs)
        assert max(engine.event_names(run).count("locked") for run in runs) <= 1
        server.stop()
        server.env["PAY_KEY"] = key
        server.start()
        assert [engine.result(run) for run in runs] == [{"ok": "string"}] * len(runs)
