"""A processor that Kafka hears from, but that the other nodes cannot reach."""

from ulid import ULID

from tekhen.formats import ids
from tests.cli.debugger.shop import metric
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.hooks import Hooks
from tests.harness.links import put_link_before
from tests.harness.waiting import eventually

PARTITIONS = 4
ENV = {"OBELISK__LIMITS__ACTIVITIES__V8__COUNT": "1", "OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": "4"}
APP = App()
WORK = APP.activity("t:s/work.do", "export default () => 'done'")
APP.table(
    "webhook_endpoint_js",
    name="work",
    location=APP.file("work.js", f"export default () => new Response(obelisk.call('{WORK}', []))"),
    routes=["/work"],
)


def id_on(partitions):
    while ids.partition_of(drawn := f"E_{ULID()}", PARTITIONS) not in partitions:
        pass
    return drawn


def test_the_rest_goes_on_and_the_fault_is_reported(tmp_path, broker):
    def owned_by_both():
        owned = {node["url"]: node["partitions"] for node in engine.get("/v1/cluster")["nodes"]}
        shares = owned.get(healthy.url), owned.get(hidden_url)
        return all(shares) and engine.request("GET", "/v1/executions").status == 200 and shares

    def submit_to_topic(partitions):
        drawn = [id_on(partitions) for _ in range(5)]
        records = [{"execution_id": each, "ffqn": WORK, "params": []} for each in drawn]
        topics.write(cluster, "submissions", *records)
        return drawn

    def readiness():
        reply = engine.request("GET", "/readyz", headers={"Accept": "text/plain"})
        return reply.status, reply.text.strip()

    with Cluster(tmp_path, broker.address, partitions=PARTITIONS, env=ENV) as cluster:
        healthy, hidden = cluster.node(), cluster.node("processor")
        link = cluster.enter_context(put_link_before(hidden))
        hidden_url = f"http://{link.address}"
        hidden.launch()
        engine = Engine(healthy.start("-d", APP.write(tmp_path / "app")).url)
        near, far = eventually(owned_by_both, "both processors to own partitions")

        link.cut()
        held_up = submit_to_topic(far)
        eventually(lambda: len(topics.values(cluster, "activities")) >= len(held_up), "their offers")
        others = submit_to_topic(near)
        eventually(lambda: all(engine.state(each) == "finished" for each in others), "the others to finish")

        eventually(lambda: f"{hidden_url} cannot be reached" in healthy.output, "the log line")
        listed = ", ".join(map(str, far))
        assert readiness() == (200, f"ready, but it cannot reach the owners of partitions {listed}")
        assert [
            n for n in range(PARTITIONS) if metric(healthy, "partition_unreachable", partition=str(n))
        ] == far
        refused = engine.request("GET", path_of(held_up[0], "status"))
        assert refused.status == 503 and hidden_url in refused.text
        assert {Hooks(healthy).get("/work").text for _ in range(10)} == {"done"}

        link.restore()
        eventually(lambda: readiness() == (200, "ready"), "the fault to be over")
        assert [engine.result(each) for each in held_up] == [{"ok": "done"}] * len(held_up)
        assert metric(healthy, "partition_unreachable") == 0
        assert healthy.output.count("cannot be reached") == healthy.output.count("can be reached again") == 1
