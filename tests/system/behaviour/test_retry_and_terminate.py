"""Retrying and terminating over REST, and what the other endpoints make of a retry."""

import pytest

from tekhen.client import Client
from tests.harness.app import App
from tests.harness.engine import failure_of, path_of
from tests.harness.server import TOKEN
from tests.system.behaviour.sites import LOGS, open_site

APP = App()
APP.stub("t:r/desk.ask")
ECHO = APP.activity("t:r/work.echo", "export default (text) => text", {"text": "string"})
INNER = APP.workflow("t:r/flow.inner", f"export default () => obelisk.call('{ECHO}', ['reserved'])")
ORDER = APP.workflow(
    "t:r/flow.order",
    f"""
    export default function order() {{
      const reserved = obelisk.call("{INNER}", []);
      obelisk.sleep({{ milliseconds: 1 }});
      const ask = (name, then) => {{
        const set = obelisk.createJoinSet({{ name }});
        const stub = set.submit("t:r/desk.ask", []);
        then?.(stub);
        return set.joinNext();
      }};
      const paid = ask("payment");
      const noted = ask("note", (stub) => obelisk.stub(stub, {{ ok: "noted" }}));
      return [reserved, paid, noted, ask("shipment")].join();
    }}
    """,
)
SAGA = APP.workflow(
    "t:r/flow.saga",
    f"""
    export default function saga() {{
      try {{ obelisk.call("t:r/desk.ask", []); }} catch {{ throw obelisk.call("{ECHO}", ["undone"]); }}
    }}
    """,
)
for name, answer in {
    "sign": "callbackUrl(text)",
    "status": "getStatus(text).status",
    "result": f"get(executionIdFor('{ORDER}', text))",
}.items():
    code = f"""
        import {{ callbackUrl, executionIdFor }} from "tekhen:callbacks";
        import {{ get, getStatus }} from "obelisk:webhook@1.0.0";
        export default (request) => request.text().then((text) => new Response({answer}));
    """
    APP.table("webhook_endpoint_js", name=name, routes=[f"/{name}"], content=code)


@pytest.fixture(scope="module", params=LOGS)
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with open_site(request, folder, "-d", APP.write(folder / "app")) as site:
        yield site


def retry(api, run, body=None):
    return api.request("POST", path_of(run, "retry"), body)


def terminate(api, run):
    assert api.request("PUT", path_of(run, "terminate")).status == 200
    assert failure_of(api.result(run))["kind"] == "cancelled"
    return run


def stopped_order(api, **fields):
    run = api.submit(ORDER, **fields)
    api.wait_for(f"{run}.n:payment_1")
    return terminate(api, run)


def test_keys_ids_and_urls_of_the_first_run_lead_to_the_newest(site):
    api, hooks = site.api, site.hooks
    first = stopped_order(api, idempotency_key="order 1")
    paths = [
        hooks.post("/sign", f"{first}.n:{name}_1").text.removeprefix(hooks.url)
        for name in ("payment", "shipment")
    ]
    second = terminate(api, retry(api, first).json["ok"])
    third = retry(api, second).json["ok"]
    again = {"ffqn": ORDER, "idempotency_key": "order 1"}
    assert api.request("POST", "/v1/executions", again).json == {"ok": third}
    for run in (first, second):
        assert hooks.post("/status", f"{run}.n:payment_1").text == "pendingAt"

    assert hooks.post(paths[0], {"ok": "paid"}).status == 200
    api.wait_for(f"{third}.n:shipment_1")
    assert hooks.post(paths[1], {"ok": "shipped"}).status == 200
    result = "reserved,paid,noted,shipped"
    assert api.request("POST", "/v1/executions", again, follow=True).json == {"ok": result}
    assert hooks.post("/result", "order 1").text == result
    assert failure_of(api.result(first))["kind"] == "cancelled"

    assert api.request("PUT", path_of(third, "replay")).json["retval"] == {"ok": result}
    bars = {bar["id"]: bar for bar in api.get(path_of(third, "timeline"))["bars"]}
    assert bars[f"{third}.n:note_1"]["progress"] == '"noted"'
    assert (
        min(bar["start_us"] for bar in bars.values())
        >= api.get(path_of(third, "timeline"))["top"]["start_us"]
    )


def test_a_retry_and_its_kept_children_say_where_they_came_from(site):
    api = site.api
    old = stopped_order(api)
    with Client(api.url, TOKEN) as client:
        preview = client.preview_retry(old)
        assert [step["ffqn"] for step in preview["kept"]["steps"]] == [INNER, None]
        assert [step["target_id"] for step in preview["repeated"]["steps"]] == [f"{old}.n:payment_1"]
        assert "retried_as" not in api.status(old)
        reply = retry(api, old)
        new = reply.json["ok"]
        assert (reply.status, retry(api, old).status, client.retry(old)) == (201, 200, new)
        assert client.preview_retry(old)["retried_as"] == api.status(old)["retried_as"] == new
    assert retry(api, old, {"from": "start"}).status == 409

    kept = f"{new}.o:1-inner_1"
    listed = {
        each["execution_id"]: each for each in api.get("/v1/executions", subtree=new, show_derived=True)
    }
    for run, origin in [(new, old), (kept, f"{old}.o:1-inner_1")]:
        for view in (api.status(run), listed[run], api.events(run)[0]["event"]["created"]):
            assert (view["retry_of"], view["known_as"], "kept" in view) == (origin, origin, run == kept)
    for method, action in [("GET", "export"), ("PUT", "replay"), ("GET", "backtrace")]:
        assert api.request(method, path_of(new, action)).status == 200
        refusal = api.request(method, path_of(kept, action))
        assert refusal.status == 422 and f"{old}.o:1-inner_1" in refusal.text


def test_refusals_name_their_cause(site):
    api = site.api
    saga = api.submit(SAGA)
    stub = api.wait_for(f"{saga}.o:1-ask_1")
    assert "not finished" in retry(api, saga).text
    api.cancel(stub)
    assert api.result(saga) == {"err": "undone"}
    for run, body, status, words in [
        (saga, None, 422, f"{ECHO} (version"),
        (saga, {"dry_run": True}, 422, '{"from": "start"}'),
        (saga, {"from": 10_000}, 422, "is not a step"),
        (saga, {"from": "end"}, 422, "from"),
        (saga, {"from": 2**70}, 422, "from"),
        (saga, {"start": 1}, 400, "takes dry_run, from"),
        (stub, None, 422, "is a child"),
        (api.get("/v1/execution-id"), None, 404, "not found"),
    ]:
        reply = retry(api, run, body)
        assert reply.status == status and words in reply.json["err"], reply
    assert api.request("PUT", path_of(saga, "terminate")).status == 409
    fresh = api.status(retry(api, saga, {"from": "start"}).json["ok"])
    assert (fresh["retry_of"], "known_as" in fresh) == (saga, False)
