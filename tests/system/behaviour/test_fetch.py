"""`fetch` from real code on either log: the policy holds, and secrets are stored nowhere."""

import json
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import tomlkit
from rocksdict import AccessType, Options, Rdict

from tests.harness import topics
from tests.harness.app import App
from tests.harness.engine import failure_of, path_of
from tests.harness.mock_http import MockHttp
from tests.harness.waiting import eventually
from tests.system.behaviour.sites import LOGS, open_site

CORE = "Zq8xK4vN2mW7"  # the same in every spelling but base64
SECRET = f'{CORE}/+ "&='
EXPOSED = f"sign-{CORE}-{'0123456789' * 8}"
ENV = {"SHOP_KEY": SECRET, "SIGN_KEY": EXPOSED}
DENIED = "ErrorCode::HttpRequestDenied"
USE = """
export default async function use(url, how) {
  const key = process.env.SHOP_KEY;
  const response = await fetch(`${url}/${how}?key=${key}`, {
    method: "POST",
    headers: { authorization: `Bearer ${key}`, "content-type": "text/plain" },
    body: `key=${key}`,
  });
  const echo = `${response.headers.get("x-echo")} ${await response.text()}`;
  console.log(echo);
  if (how === "fail") throw new Error(echo);
  return echo.replaceAll(key, "KEY");
}
"""
SPILL = """
export default function spill(how) {
  const key = process.env.SIGN_KEY;
  console.log("x".repeat(16_384 - 30) + key);
  console.log({ key }, btoa(key), encodeURIComponent(key));
  if (how === "throw") throw `bad ${key}`;
  return key;
}
"""
HOOK = """
import { use } from "t:shop/api";
import send from "./api.use.js";
export default async function (request) {
  console.log(await send(await request.text(), "ok"));
  try {
    use(process.env.SIGN_KEY, "not a URL");
  } finally {
    throw new Error("x".repeat(16_384 - 30) + process.env.SIGN_KEY);
  }
}
"""
ROAM = """
export default async function roam(urls) {
  const go = async (url) => {
    const response = await fetch(url, { method: "POST" });
    return response.status === 307 ? go(response.headers.get("location")) : `${response.status}`;
  };
  return Promise.all(urls.map((url) => go(url).catch((error) => error.message)));
}
"""


def echo(seen):
    if seen.target.startswith("/hang"):
        return None
    if seen.target.startswith("/to?"):
        return 307, {"Location": seen.target.partition("?")[2]}, b""
    if seen.target.startswith("/garble"):
        return f"{seen.target}\r\n\r\n".encode()
    body = json.dumps([seen.target, seen.body.decode()]).encode()
    return 200, {"X-Echo": seen.headers["authorization"]}, body


def write_app(folder, url):
    """Gives the server's arguments."""
    places = ["headers", "params", "body"]
    hosts = [{"pattern": url, "methods": ["POST"], "secrets": ["SHOP_KEY"], "replace_in": places}]
    retry = {"max_retries": 1, "retry_exp_backoff": {"milliseconds": 1}}
    exposed = {"exposed_secrets": ["SIGN_KEY"]}
    app, params = App(), {"url": "string", "how": "string"}
    app.activity("t:shop/api.use", USE, params, allowed_host=hosts, **retry)
    limit = {"lock_expiry": {"seconds": 1}}
    app.activity("t:shop/api.hurry", USE, params, allowed_host=hosts, exec=limit, **retry)
    app.activity("t:shop/api.spill", SPILL, {"how": "string"}, **exposed, **retry)
    app.activity("t:shop/api.misfit", SPILL, {"how": "string"}, "result<u32, string>", **exposed)
    app.activity(
        "t:shop/api.roam", ROAM, {"urls": "list<string>"}, "result<list<string>>", allowed_host=hosts
    )
    hook = app.file("hook.js", HOOK)
    app.table("webhook_endpoint_js", name="hook", location=hook, routes=["/"], allowed_host=hosts, **exposed)
    manifest = app.write(folder)
    generate = [sys.executable, "-m", "tekhen", "generate", "secret-config-digest", "-d", manifest]
    policy = tomlkit.loads(subprocess.check_output(generate)).unwrap()
    policy["secrets"]["SHOP_KEY"] = {}
    (folder / "server.toml").write_text(tomlkit.dumps(policy | {"outbound_http": {"allowed_host": hosts}}))
    return "-d", manifest, "--server-config", folder / "server.toml"


def stored_bytes(data_dir):
    """RocksDB compresses its files, so its rows are read as well."""
    yield from (path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
    for current in data_dir.rglob("CURRENT"):
        rows = Rdict(str(current.parent), Options(raw_mode=True), access_type=AccessType.read_only(False))
        yield from (key + value for key, value in rows.items())


def topic_bytes(server, runs):
    name = server.env["OBELISK_APP_NAME"]
    cluster = SimpleNamespace(brokers=server.env["TEKHEN_KAFKA"], topic=lambda short: f"{name}.{short}")

    def published(topic, is_last):
        return runs <= {each["execution_id"] for each in topics.values(cluster, topic) if is_last(each)}

    eventually(lambda: published("history", lambda record: "finished" in record["event"]))
    eventually(lambda: published("results", bool))
    listed = topics.administer(cluster, lambda admin: admin.list_topics())
    own = [topic.removeprefix(f"{name}.") for topic in listed if topic.startswith(f"{name}.")]
    return [(record.key or b"") + record.value for topic in own for record in topics.read(cluster, topic)]


def traces(api, run, event_name):
    events = [event["event"] for event in api.events(run)]
    listed = next(event[event_name] for event in events if event_name in event)["http_client_traces"]
    return [
        (each["req"]["uri"].partition("=OBELISK_SECRET_")[0], each["resp"] and each["resp"]["status"])
        for each in listed
    ]


@pytest.fixture(scope="module", params=LOGS)
def shop(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with MockHttp(echo) as mock, open_site(request, folder, *write_app(folder, mock.url), env=ENV) as site:
        yield site, mock


def test_a_denied_request_opens_no_connection(shop):
    site, mock = shop
    with MockHttp() as other:
        hosts = ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "127.0.0.1.", "%31%32%37.0.0.1"]
        denied = [f"HTTP://{host}:0{other.port}/" for host in hosts]
        denied += [f"{other.url}{joint}@127.0.0.1:{mock.port}" for joint in "#?\\/"]
        denied.append(f"{mock.url}/to?{other.url}")
        allowed = [f"HTTP://{host}:0{mock.port}/" for host in hosts] + [f"{mock.url}/to?{mock.url}"]
        result = site.api.run("t:shop/api.roam", denied + allowed)
        assert result == {"ok": [DENIED] * len(denied) + ["200"] * len(allowed)}
        assert other.connections == 0


def test_no_secret_is_stored_logged_or_answered(shop):
    site, mock = shop
    api, already_seen = site.api, len(mock.requests)
    calls = [("use", mock.url, how) for how in ("ok", "fail", "garble")]
    calls += [("hurry", mock.url, "hang"), ("spill", "return"), ("spill", "throw"), ("misfit", "return")]
    runs = [api.submit(f"t:shop/api.{name}", *params) for name, *params in calls]
    hooked = site.hooks.post("/", mock.url)
    succeeded, failed, garbled, timed_out, returned, thrown, misfit = map(api.result, runs)

    requests = mock.requests[already_seen:]
    sent = {(seen.target.partition("?")[2], seen.headers["authorization"], seen.body) for seen in requests}
    assert sent == {(f"key={quote(SECRET, safe='')}", f"Bearer {SECRET}", f"key={SECRET}".encode())}
    assert succeeded == {"ok": 'Bearer KEY ["/ok?key=KEY", "key=KEY"]'}
    assert failed["err"].startswith("Bearer OBELISK_SECRET_")
    assert failure_of(timed_out)["kind"] == "timed_out"
    assert (returned, thrown, hooked.status) == ({"ok": "[secret]"}, {"err": "bad [secret]"}, 500)
    assert "does not fit u32" in failure_of(misfit)["reason"]
    assert traces(api, runs[0], "finished") == [(f"{mock.url}/ok?key", {"Ok": 200})]
    assert traces(api, runs[1], "temporarily_failed") == [(f"{mock.url}/fail?key", {"Ok": 200})]
    assert traces(api, runs[2], "finished") == [(f"{mock.url}/garble?key", {"Err": garbled["err"]})]
    for name in ("temporarily_timed_out", "finished"):
        assert traces(api, runs[3], name) == [(f"{mock.url}/hang?key", None)]

    listed = api.get("/v1/executions", show_derived=True, length=100)
    parts = ("", "status", "events", "responses", "logs")
    answers = [api.request("GET", path_of(each["execution_id"], part)) for each in listed for part in parts]
    places = {"answers": [hooked.body, *(answer.text.encode() for answer in answers)]}
    if "TEKHEN_KAFKA" in site.gateway.env:
        places["topics"] = topic_bytes(site.gateway, set(runs))
    for server in site.servers:
        server.stop()
    places["data"] = [content for server in site.servers for content in stored_bytes(server.data_dir)]
    places["output"] = [server.output.encode() for server in site.servers]
    site.start()
    for place, contents in places.items():
        assert any(b"xx******" in content for content in contents), f"the search misses the {place}"
        assert [content for content in contents if CORE.encode() in content] == [], place
