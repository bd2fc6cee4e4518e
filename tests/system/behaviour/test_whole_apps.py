"""Patterns that use the engine's own API from inside, and the mistakes that newcomers make."""

import pytest

from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.hooks import Hooks
from tests.harness.mock_http import MockHttp
from tests.harness.ports import free_port
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

API = {"key": "API", "value": "${API_URL}"}
# The oldest spelling, in which the secret is declared with its host.
TO_API = {
    "pattern": "${API_URL}",
    "methods": ["GET", "PUT"],
    "secrets": {"env_vars": ["OBELISK__API__TOKEN"], "replace_in": ["headers"]},
}
WORKER, RECONCILE = "t:fleet/worker.serve-cancellable", "t:fleet/keeper.reconcile"
DOWNLOAD, IMPURE = "t:fleet/files.download", "t:fleet/keeper.impure"


def fleet(generation):
    app = App()
    app.file(
        "api.js",
        """
        export async function api(path, method = "GET") {
          const headers = { authorization: `Bearer ${process.env.OBELISK__API__TOKEN}` };
          return (await fetch(`${process.env.API}/v1/executions${path}`, { method, headers })).json();
        }
        """,
    )
    app.workflow(
        WORKER, "export default () => { obelisk.sleep({ days: 1 }); }", {"shard": "string"}, "result"
    )
    app.activity(
        "t:fleet/keeper.survey",
        f"""
        import {{ api }} from "./api.js";
        export default async function survey(own) {{
          const generation = (await api(`/${{own}}/status`)).deployment_id;
          const served = new Set();
          for (const worker of await api("?ffqn_prefix={WORKER}&hide_finished=true")) {{
            const id = worker.execution_id;
            const {{ events }} = await api(`/${{id}}/events?version=0&including_cursor=true&length=1`);
            const [shard] = events[0].event.created.params;
            if (worker.deployment_id === generation && !served.has(shard)) served.add(shard);
            else await api(`/${{id}}/cancel`, "PUT");
          }}
          return [...served];
        }}
        """,
        {"own": "string"},
        "result<list<string>, string>",
        env_vars=[API],
        allowed_host=[TO_API],
    )
    app.workflow(
        RECONCILE,
        """
        import { survey } from "t:fleet/keeper";
        import { serveCancellableSchedule } from "t:fleet-obelisk-schedule/worker";
        export default function reconcile(generation) {
          const served = survey(obelisk.executionIdCurrent());
          const missing = ["east", "west"].filter((shard) => !served.includes(shard));
          for (const shard of missing) serveCancellableSchedule(null, shard);
          return missing;
        }
        """,
        {"generation": "u32"},
        "result<list<string>, string>",
    )
    app.table("cron", name="reconcile", ffqn=RECONCILE, params=f"[{generation}]", schedule="@once")
    app.activity(
        DOWNLOAD,
        """
        export default async function download(url) {
          const response = await fetch(url);
          if (response.status === 404) throw "permanently_gone";
          if (!response.ok) throw { busy: `status ${response.status}` };
          return response.text();
        }
        """,
        {"url": "string"},
        "result<string, variant { permanently-gone, busy(string), execution-failed }>",
        allowed_host=[{"pattern": "http://127.0.0.1:*", "methods": ["GET"]}],
        max_retries=1,
    )
    app.workflow(IMPURE, "export default () => fetch('/')")
    latest = app.file(
        "latest.js",
        f"""
        import {{ api }} from "./api.js";
        export default async function latest() {{
          const [newest] = await api("?function={RECONCILE}&state=finished&length=1");
          const {{ ok }} = await api(`/${{newest.execution_id}}`);
          return Response.json({{ ok, token: process.env.OBELISK__API__TOKEN }});
        }}
        """,
    )
    app.table(
        "webhook_endpoint_js",
        name="latest",
        location=latest,
        routes=["/"],
        env_vars=[API],
        allowed_host=[TO_API],
    )
    return app


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def server(request, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("fleet"), f"127.0.0.1:{free_port()}"
    env = {
        "OBELISK__API__LISTENING_ADDR": address,
        "API_URL": f"http://{address}",
        "OBELISK__API__TOKEN": TOKEN,
    }
    if request.param == "embedded":
        with Server(folder, env=env) as alone:
            yield alone.start("-d", fleet(1).write(folder / "app"))
    else:
        with Cluster(folder, request.getfixturevalue("broker").address, env=env) as cluster:
            yield cluster.node().start("-d", fleet(1).write(folder / "app"))


@pytest.mark.slow
def test_a_reconciler_keeps_one_worker_of_the_active_generation_for_each_shard(server, tmp_path):
    engine = Engine(server.url)

    def workers():
        listed = engine.get("/v1/executions", function=WORKER, hide_finished=True)
        return {row["execution_id"]: row["deployment_id"] for row in listed}

    eventually(lambda: engine.get("/v1/executions", function=RECONCILE, state="finished"))
    first = workers()
    answer = Hooks(server).get("/").json
    assert (len(first), answer["ok"], answer["token"][:15]) == (2, ["east", "west"], "OBELISK_SECRET_")

    server.stop()
    server.start()
    engine.submit(WORKER, "east")
    assert engine.run(RECONCILE, 1) == {"ok": []}
    assert len(eventually(lambda: len(workers()) == 2 and workers())) == 2
    assert set(workers().values()) == set(first.values())

    old = workers()
    server.stop()
    server.start("-d", fleet(2).write(tmp_path))
    for worker in old:
        assert failure_of(engine.result(worker))["kind"] == "cancelled"
    active = engine.get("/v1/deployment-id")
    eventually(lambda: list(workers().values()) == [active, active])


def test_an_activity_tells_a_permanent_answer_from_one_worth_another_try(server):
    engine = Engine(server.url)
    with MockHttp(lambda seen: (int(seen.target[1:]), {}, b"text")) as mock:
        results = [engine.run(DOWNLOAD, f"{mock.url}/{status}") for status in (200, 404, 503)]
    assert results == [{"ok": "text"}, {"err": "permanently_gone"}, {"err": {"busy": "status 503"}}]
    assert [seen.target for seen in mock.requests] == ["/200", "/404", "/503", "/503"]


def test_a_workflow_has_no_fetch_and_an_unfinished_result_is_too_early(server):
    engine = Engine(server.url)
    assert engine.run(IMPURE) == {"err": "fetch is not defined"}
    assert engine.request("GET", path_of(engine.submit(IMPURE, paused=True))).status == 425
