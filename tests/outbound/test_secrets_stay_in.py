"""A secret is used, echoed, thrown and logged. Afterwards it must be nowhere."""

import asyncio
import json
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from rocksdict import AccessType, Options, Rdict

from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.mock_http import MockHttp
from tests.harness.server import Server
from tests.harness.waiting import eventually

CORE = "Zq8xK4vN2mW7"  # the same in every spelling
SECRET = f'{CORE}/+ "&='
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


def echo(seen):
    if seen.target.startswith("/hang"):
        return None
    body = json.dumps([seen.target, seen.body.decode()]).encode()
    return 200, {"X-Echo": seen.headers["authorization"]}, body


def stored_bytes(data_dir):
    """RocksDB compresses its files, so its rows are read as well."""
    yield from (path.read_bytes() for path in data_dir.rglob("*") if path.is_file())
    for current in data_dir.rglob("CURRENT"):
        rows = Rdict(str(current.parent), Options(raw_mode=True), access_type=AccessType.read_only(False))
        yield from (key + value for key, value in rows.items())


async def topic_values(cluster):
    consumer = AIOKafkaConsumer(bootstrap_servers=cluster.brokers, auto_offset_reset="earliest")
    await consumer.start()
    try:
        names = ("inbox", "activities", "results", "history")
        places = [TopicPartition(cluster.topic(name), number) for name in names for number in range(3)]
        places.append(TopicPartition(cluster.topic("control"), 0))
        consumer.assign(places)
        values = {}
        for place, end in (await consumer.end_offsets(places)).items():
            for _ in range(end):
                values.setdefault(place.topic, []).append((await consumer.getone(place)).value)
        return values
    finally:
        await consumer.stop()


@pytest.mark.parametrize("log", ["embedded", "kafka"])
def test_no_secret_is_stored_logged_or_answered(log, tmp_path, request):
    with ExitStack() as stack:
        mock = stack.enter_context(MockHttp(echo))
        app = App()
        host = {
            "pattern": mock.url,
            "methods": ["POST"],
            "secrets": ["SHOP_KEY"],
            "replace_in": ["headers", "params", "body"],
        }
        keys = {"allowed_host": [host], "max_retries": 1, "retry_exp_backoff": {"milliseconds": 1}}
        params = {"url": "string", "how": "string"}
        use = app.activity("t:shop/api.use", USE, params, **keys)
        hurry = app.activity("t:shop/api.hurry", USE, params, exec={"lock_expiry": {"seconds": 1}}, **keys)
        if log == "kafka":
            cluster = stack.enter_context(Cluster(tmp_path, request.getfixturevalue("broker").address))
            server = cluster.node(env={"SHOP_KEY": SECRET})
        else:
            server = stack.enter_context(Server(tmp_path, env={"SHOP_KEY": SECRET}))
        engine = Engine(server.start("-d", app.write(tmp_path / "app")).url)

        runs = [
            engine.submit(*call)
            for call in [(use, mock.url, "ok"), (use, mock.url, "fail"), (hurry, mock.url, "hang")]
        ]
        succeeded, failed, timed_out = map(engine.result, runs)

        sent = {
            (seen.target.partition("?")[2], seen.headers["authorization"], seen.body)
            for seen in mock.requests
        }
        assert sent == {(f"key={quote(SECRET, safe='')}", f"Bearer {SECRET}", f"key={SECRET}".encode())}
        assert succeeded == {"ok": 'Bearer KEY ["/ok?key=KEY", "key=KEY"]'}
        assert "OBELISK_SECRET_" in failed["err"]
        assert failure_of(timed_out)["kind"] == "timed_out"
        (answered,) = engine.events(runs[1])[2]["event"]["temporarily_failed"]["http_client_traces"]
        assert (answered["req"]["method"], answered["resp"]["status"]) == ("POST", {"Ok": 200})
        (unanswered,) = engine.events(runs[2])[-1]["event"]["finished"]["http_client_traces"]
        assert unanswered["req"]["uri"].startswith(f"{mock.url}/hang?key=OBELISK_SECRET_")
        assert unanswered["resp"] is None

        seen = [
            engine.request("GET", path_of(run, part)).text.encode()
            for run in runs
            for part in ("events", "logs")
        ]
        if log == "kafka":

            def published():
                values = asyncio.run(topic_values(cluster))
                finished = sum(b'"finished"' in value for value in values.get(cluster.topic("history"), []))
                return finished >= 3 and values

            seen += [value for values in eventually(published).values() for value in values]
        server.stop()
    seen += [server.output.encode(), *stored_bytes(server.data_dir)]
    assert sum(b"OBELISK_SECRET_" in content for content in seen) > 10
    assert [content for content in seen if CORE.encode() in content] == []
