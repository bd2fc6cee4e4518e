import gzip
import re
import socket

import psutil
import pytest

from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of
from tests.harness.hooks import Hooks, answer_on
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually
from tests.system.behaviour.sites import LOGS, open_site
from tests.system.behaviour.webhook_app import ADD, APP, GATE, HELD, KEEP, REFUSE, SERVE

HANDLE = "wasi:http/incoming-handler.handle"
SECRET = "the-key-of-the-bank"
UNKNOWN = "E_00000000000000000000000000"
OFFICE = '[[http_server]]\nname = "office"\nlistening_addr = "127.0.0.1:0"\n'


@pytest.fixture(scope="module", params=LOGS)
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "server.toml").write_text(OFFICE)
    arguments = ("-d", APP.write(folder / "app"), "-s", folder / "server.toml")
    # With a long timeout, no test depends on the machine's speed.
    env = {
        "OBELISK__API__TOKEN": TOKEN,
        "BANK_KEY": SECRET,
        "OBELISK__WEBHOOKS__REQUEST_TIMEOUT__MINUTES": "5",
    }
    with open_site(request, folder, *arguments, env=env) as site:
        yield site


def run(site, code):
    return site.hooks.post("/run", code).json


def listed(api, ffqn, **query):
    """Newest first."""
    found = api.get("/v1/executions", ffqn_prefix=ffqn, show_derived=True, length=1000, **query)
    return [execution["execution_id"] for execution in found]


def waiting_call(site):
    """A request whose handler waits for a child: its connection, its id and the stub that releases it."""
    before = set(listed(site.api, HELD))
    connection = site.hooks.send("GET", "/calls")
    (child,) = eventually(lambda: set(listed(site.api, HELD)) - before, "the child")
    return connection, child.removesuffix(".o:1_1"), site.api.wait_for(f"{child}.o:1-gate_1")


@pytest.mark.slow
def test_routes(site):
    expected = {
        ("GET", "/r/a/b"): ["literal", None],
        ("GET", "/r/a/b?c=/d"): ["literal", None],
        ("GET", "/r/a/B"): ["captured", "B"],
        ("GET", "/r/a/x%2Fy%0A"): ["captured", "x%2Fy%0A"],
        ("GET", "/r/a/b/"): ["below", None],
        ("GET", "/r/a/"): ["below", None],
        ("POST", "/r/a/b"): ["posted", None],
    }
    assert {request: site.hooks.request(*request).json for request in expected} == expected
    for path in ("/r/a", "/r/z", "/R/a/b", "/", "//r/a/b", "/v1/functions"):
        assert site.hooks.get(path)[:2] == (404, b"Route not found")
    assert Hooks(site.gateway, "office").get("/r/a/b").text == "inside"


def test_the_body_arrives_as_it_was_sent_and_the_connection_stays_ours(site):
    body = gzip.compress(bytes(range(256)))
    name = "Zoë".encode().decode("latin-1")
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain; charset=utf-16", "X-Name": name}
    answer = site.hooks.request("PUT", "/echo?q=a%20b+c", body, headers)
    assert (answer.status, answer.reason, answer.body) == (201, "Echoed", body)
    assert answer.headers.get_all("Set-Cookie") == ["a=1", "b=2; Expires=Wed, 21 Oct 2099 07:28:00 GMT"]
    assert [answer.headers[f"X-{each}"] for each in ("Url", "Method", "Name", "Private")] == [
        f"{site.hooks.url}/echo?q=a%20b+c",
        "PUT",
        name,
        None,
    ]
    assert (answer.headers["Content-Length"], answer.headers["Transfer-Encoding"]) == (str(len(body)), None)
    assert site.hooks.post("/echo", iter([b"in ", b"chunks"])).text == "in chunks"
    assert site.hooks.request("HEAD", "/echo")[:2] == (201, b"")


def test_bad_requests_are_refused(site):
    too_large = site.hooks.raw(b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 16777217\r\n\r\n")
    assert too_large.status == 413 and "webhooks.max_body_bytes" in too_large.text
    assert site.hooks.raw(b"GET /echo HTTP/1.1\r\nHost: a/b?\r\n\r\n").status == 400


@pytest.mark.parametrize(
    "init", ['{headers: {a: "1\\r\\nb: 2"}}', '{statusText: "OK\\r\\nb: 2"}', '{headers: {a: "1\\x012"}}']
)
def test_a_header_cannot_be_injected(site, init):
    answer = site.hooks.post("/run", f'return new Response("", {init})')
    assert (answer.headers["a"], answer.headers["b"]) == (None, None)
    assert answer.status == 500 or answer.json["name"] == "TypeError"


def test_a_fetched_response_is_returned_as_it_is(site):
    answer = site.hooks.post(
        "/run", f'return fetch("{site.hooks.url}/echo", {{method: "POST", body: "far"}})'
    )
    assert (answer.status, answer.text, len(answer.headers.get_all("Set-Cookie"))) == (201, "far", 2)


def test_a_fetched_response_that_was_compressed_stays_readable(site):
    answer = site.hooks.post("/run", f'return fetch("{site.hooks.url}/zipped")')
    assert (answer.text, answer.headers["Content-Encoding"]) == ("far", None)


def test_a_request_is_stored_only_once_it_has_something_to_store(site):
    before = listed(site.api, HANDLE)
    assert run(site, f'console.trace("unstored"); await fetch("{site.hooks.url}/echo"); return 1') == {
        "ok": 1
    }
    assert site.hooks.get("/throws").status == 500
    logging = site.hooks.post("/run", 'console.warn("seen")').headers["X-Id"]
    assert site.api.result(logging) == {"ok": None}
    assert listed(site.api, HANDLE) == [logging, *before]
    assert site.api.logs(logging) == [("warn", "seen")]
    assert site.api.status(logging)["component_type"] == "webhook_endpoint"


@pytest.mark.parametrize("api", ["", "obelisk."])
def test_calls_are_children(site, api):
    answer = site.hooks.post(
        "/run", f'return [add(1, 2), {api}call("{ADD}", [3, 4]), {api}executionIdCurrent()]'
    )
    request = answer.headers["X-Id"]
    assert answer.json == {"ok": [3, 7, request]}
    assert site.api.descendants(request) == [f"{request}.o:1_1", f"{request}.o:2_1"]
    error = run(site, f'{api}call("{REFUSE}", [])')
    assert (error["name"], error["value"], error["childId"][-6:]) == ("ChildError", "no", ".o:1_1")


@pytest.mark.parametrize("api", ["", "obelisk."])
def test_schedules_exist_before_anyone_hears_of_them(site, api):
    code = f"""
        const now = {api}executionIdGenerate();
        {api}schedule(now, "{ADD}", [1, 2]);
        {api}schedule(now, "{ADD}", [5, 5]);
        return [{api}get(now), {api}tryGet(now), {api}getStatus(now), addSchedule({{ hours: 1 }}, 1, 1)];
    """
    *seen, later = run(site, code)["ok"]
    assert site.api.state(later) == "pending_at"
    assert seen == [3, 3, {"status": "finished", "finishedStatus": "ok"}]
    unfinished, status = run(site, f'return [typeof {api}tryGet("{later}"), {api}getStatus("{later}")]')["ok"]
    assert (unfinished, status["status"], set(status["pendingAt"])) == (
        "undefined",
        "pendingAt",
        {"seconds", "nanoseconds"},
    )


def test_statuses_and_failures_of_other_executions(site):
    held, refused = site.api.wait_for(site.api.submit(HELD), "blocked_by_join_set"), site.api.submit(REFUSE)
    assert run(site, f'return getStatus("{held}")')["ok"] == {"status": "blockedByJoinSet"}
    site.api.pause(held)
    assert run(site, f'return getStatus("{held}")')["ok"] == {"status": "paused"}
    site.api.cancel(held)
    error = run(site, f'get("{held}")')
    assert (error["failureKind"], error["cancelled"], error["childId"]) == ("cancelled", True, held)
    assert run(site, f'get("{refused}")')["value"] == "no"
    finished = run(site, f'return ["{held}", "{refused}"].map((id) => getStatus(id).finishedStatus)')
    assert finished == {"ok": ["executionFailure", "err"]}


def test_refusals_can_be_caught_and_store_nothing(site):
    before = listed(site.api, HANDLE)
    for code, words in {
        'call("t:hooks/math.missing", [])': "call failed: FunctionNotFound",
        'add("one", 2)': "call failed: TypeCheckError",
        'keep("x".repeat(2 ** 20))': "call failed: ",
        f'schedule("nonsense", "{ADD}", [1, 2])': "schedule failed: ",
        f'schedule(executionIdGenerate(), "{GATE}", [])': "schedule failed: FunctionNotFound",
        **{f'{name}("{UNKNOWN}")': "ExecutionNotFound" for name in ("get", "tryGet", "getStatus")},
        'get("nonsense")': "`nonsense` is not an execution id",
    }.items():
        error = run(site, code)
        assert error["name"] == "Error" and error["message"].startswith(words), (code, error)
    assert listed(site.api, HANDLE) == before


@pytest.mark.parametrize(
    ("name", "logged"),
    [
        ("throws", r"inner detail\n.*brittle.*throws\.js:1"),
        ("rejects", "inner detail"),
        ("nothing", "Response"),
        ("unloadable", "inner detail"),
        ("greedy", "memory"),
    ],
)
def test_only_the_operator_learns_why_a_handler_failed(site, name, logged):
    answer = site.hooks.get(f"/{name}")
    request = re.fullmatch(
        r"The handler failed\. The server's log has the cause, under (E_\w+)", answer.text
    )[1]
    assert answer.status == 500
    assert re.search(rf"ERROR.*webhook {name} .*{request}.*{logged}", site.gateway.output)
    if name == "rejects":
        assert site.api.result(request) == {"ok": None}
        assert [level for level, _ in site.api.logs(request)] == ["info", "error"]


def test_a_secret_reaches_neither_history_nor_the_log(site):
    request = site.hooks.post("/leaky", SECRET).text.split()[-1]
    site.api.result(request)
    told = [
        site.api.logs(request),
        *map(site.api.events, [request, *listed(site.api, KEEP)]),
        site.gateway.output,
    ]
    assert all(words in str(told) for words in ("got ", "call ", "schedule ", "Error: leaky "))
    assert SECRET not in str(told)


@pytest.mark.slow
def test_many_handlers_wait_while_others_are_served(site):
    count = 150 if len(site.servers) == 1 else 50  # Lanes are what could run out, whichever the log.
    held = site.api.submit(HELD)
    before = len(listed(site.api, HANDLE))
    connections = [site.hooks.send("GET", f"/waits/{held}") for _ in range(count)]
    eventually(lambda: len(listed(site.api, HANDLE)) == before + count, "all handlers to wait")
    assert run(site, "return add(1, 2)") == {"ok": 3}
    site.api.answer(f"{held}.o:1-gate_1", ok="open")
    assert [answer_on(connection).text for connection in connections] == ["open"] * count


def test_handlers_that_sleep_hold_no_slot(site):
    before = len(listed(site.api, HANDLE))
    code = 'console.log("sleeping"); await new Promise((wake) => setTimeout(wake, 1e6))'
    connections = [site.hooks.send("POST", "/run", code) for _ in range(20)]
    eventually(lambda: len(listed(site.api, HANDLE)) == before + 20, "all handlers to sleep")
    for connection in connections:
        connection.close()


def test_a_child_runs_on_when_the_client_leaves(site):
    connection, request, gate = waiting_call(site)
    assert (site.api.cancel(request).status, site.api.pause(request).status) == (422, 422)
    connection.close()
    assert failure_of(site.api.result(request))["kind"] == "uncategorized"
    site.api.answer(gate, ok="late")
    assert site.api.result(f"{request}.o:1_1") == {"ok": "late"}
    assert len(site.api.responses(request)) == 1


def test_after_a_sandbox_crash_only_a_handler_that_has_done_nothing_runs_again(site):
    acted, request, gate = waiting_call(site)
    reading = site.hooks.send("GET", f"/waits/{gate}")
    eventually(lambda: listed(site.api, HANDLE)[0] != request, "the second handler to wait")
    for sandbox in psutil.Process(site.gateway.process.pid).children():
        sandbox.kill()
    assert answer_on(acted).status == 500
    site.api.answer(gate, ok="open")
    assert answer_on(reading).text == "open"
    assert failure_of(site.api.result(request))["kind"] == "uncategorized"
    assert site.api.descendants(request) == [f"{request}.o:1_1", gate]


def test_stub_rpc_releases_the_handler_when_the_workflow_is_cancelled(site):
    workflow = site.api.wait_for(site.api.submit(SERVE), "blocked_by_join_set")
    connection = site.hooks.send("POST", f"/rpc/{workflow}", "ping")
    site.api.wait_for(f"{workflow}.o:1-gate_1")
    site.api.cancel(workflow)
    assert answer_on(connection)[:2] == (410, b"cancelled")


@pytest.mark.slow
def test_a_restart_aborts_handlers_and_stub_rpc_goes_on(site):
    waiting, request, gate = waiting_call(site)
    workflow = site.api.wait_for(site.api.submit(SERVE), "blocked_by_join_set")
    first = site.hooks.send("POST", f"/rpc/{workflow}", "ping")
    site.api.wait_for(f"{workflow}.o:1-gate_1")
    site.crash_and_restart(site.servers)
    for connection in (waiting, first):
        with pytest.raises(ConnectionError):
            answer_on(connection)

    again = site.hooks.send("POST", f"/rpc/{workflow}", "ping")
    site.api.answer(f"{workflow}.o:1-gate_1", ok="pong")
    assert answer_on(again).text == "ping pong"
    assert site.hooks.post(f"/rpc/{workflow}", "another").status == 409
    assert site.api.result(workflow) == {"ok": "served"}

    assert failure_of(site.api.result(request))["kind"] == "uncategorized"
    site.api.answer(gate, ok="late")
    assert site.api.result(f"{request}.o:1_1") == {"ok": "late"}


def small_app(folder, word):
    app = App()
    app.stub(GATE)
    code = f'export default () => new Response("{word} " + obelisk.call("{GATE}", []))'
    app.table("webhook_endpoint_js", name="waits", routes=["/waits"], content=code)
    app.table(
        "webhook_endpoint_js", name=word, routes=[f"/{word}"], content="export default () => new Response()"
    )
    return app.write(folder / word)


def test_the_timeout_and_the_limits_on_requests_in_flight(tmp_path):
    app = App()
    for name, code in {"spins": 'console.log("on"); for (;;);', "works": "return new Response()"}.items():
        content = f"export default () => {{ {code} }}"
        app.table(
            "webhook_endpoint_js", name=name, routes=[f"/{name}"], content=content, http_server="office"
        )
    (tmp_path / "server.toml").write_text(
        f"webhooks.request_timeout.seconds = 2\n{OFFICE}max_inflight_requests = 1"
    )
    with Server(tmp_path).start("-d", app.write(tmp_path / "app"), "-s", tmp_path / "server.toml") as server:
        hooks, api = Hooks(server, "office"), Engine(server.url)
        eventually(lambda: hooks.get("/works").status == 200, "a warm sandbox")
        spinning = hooks.send("GET", "/spins")
        busy = hooks.get("/works")
        assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
        assert answer_on(spinning).status == 408
        assert "request_timeout" in failure_of(api.result(listed(api, HANDLE)[0]))["reason"]
        eventually(lambda: hooks.get("/works").status == 200, "room")


@pytest.mark.slow
def test_more_than_1000_requests_in_flight_are_turned_away(tmp_path):
    with Server(tmp_path).start("-d", small_app(tmp_path, "old")) as server:
        hooks = Hooks(server)
        uploads = [hooks.send("POST", "/old", None, {"Content-Length": "1"}) for _ in range(1000)]
        eventually(lambda: hooks.get("/old").status == 503, "the node to be full")
        for upload in uploads:
            upload.close()
        eventually(lambda: hooks.get("/old").status == 200, "room")


def test_on_kafka_routing_follows_the_active_deployment(tmp_path, broker):
    with Cluster(tmp_path, broker.address) as cluster:
        node = cluster.node().start("-d", small_app(tmp_path, "old"))
        hooks, api = Hooks(node), Engine(node.url)
        in_flight = hooks.send("GET", "/waits")
        (gate,) = eventually(lambda: listed(api, GATE), "the call")
        worker = cluster.node("worker").start("-d", small_app(tmp_path, "new"))
        eventually(lambda: hooks.get("/new").status == 200, "the new route")
        assert hooks.get("/old").status == 404
        api.answer(gate, ok="code")
        assert answer_on(in_flight).text == "old code"
        assert "listener external" not in worker.output


@pytest.mark.slow
def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        output = Server(tmp_path, env={"OBELISK__EXTERNAL__LISTENING_ADDR": address}).refused_start()
        assert f"cannot listen on {address}" in output and "external.listening_addr" in output
        (tmp_path / "server.toml").write_text(OFFICE.replace("127.0.0.1:0", address))
        assert "http_server office" in Server(tmp_path).refused_start("-s", tmp_path / "server.toml")
