"""Webhooks that stream their responses, and logs that are followed while an activity writes them."""

import json
from contextlib import closing, contextmanager
from http.client import IncompleteRead
from queue import SimpleQueue
from urllib.request import Request, urlopen

import pytest

from tests.harness.engine import failure_of
from tests.harness.mock_http import MockHttp
from tests.harness.server import TOKEN
from tests.harness.waiting import PATIENCE_S, eventually
from tests.system.behaviour.sites import LOGS, open_site
from tests.system.behaviour.streaming_app import APP, HELD, THINK

KEY = "sk-4f9a1c77e2b84d05a6c3"
ENDLESS = "return from({ start: (c) => c.enqueue('first') })"
on_one_log = pytest.mark.parametrize("site", LOGS[:1], indirect=True)


@pytest.fixture(scope="module")
def mock():
    with MockHttp() as mock:
        yield mock


@pytest.fixture
def upstream(mock):
    """The mock sends each chunk only once it is put here, and ends at None."""
    chunks = SimpleQueue()
    mock.respond = lambda _: (200, {"x-from": "mock"}, iter(chunks.get, None))
    yield chunks
    chunks.put(None)


def environment(mock):
    return {"OBELISK__API__TOKEN": TOKEN, "MOCK_URL": mock.url, "MODEL_KEY": KEY}


@pytest.fixture(scope="module", params=LOGS)
def site(request, tmp_path_factory, mock):
    folder = tmp_path_factory.mktemp("site")
    env = environment(mock) | {"OBELISK__LIMITS__WEBHOOKS__V8__COUNT": "1"}
    with open_site(request, folder, "-d", APP.write(folder / "app"), env=env) as site:
        yield site


@contextmanager
def opened(hooks, code):
    with closing(hooks.send("POST", "/run", code)) as connection, connection.getresponse() as response:
        yield response


def messages(api, execution_id):
    return [message for _, message in api.logs(execution_id)]


@on_one_log
def test_chunks_of_each_kind_follow_the_head_while_timers_go_on(site):
    code = """
        const bytes = new TextEncoder().encode("abcdef");
        const views = [new DataView(bytes.buffer, 1, 2), bytes.subarray(5)];
        const chunks = ["é", "", bytes.slice(0, 1).buffer, ...views];
        const start = (c) => { setInterval(() => (chunks.length ? c.enqueue(chunks.shift()) : c.close())) };
        return from({ start }, { status: 201, statusText: "Begun", headers: { "content-length": "1" } });
    """
    answer = site.hooks.post("/run", code.encode())
    assert (answer.status, answer.reason, answer.text) == (201, "Begun", "éabcf")


@on_one_log
def test_a_fetched_response_is_relayed_as_it_comes_without_its_secret(site, upstream):
    with opened(site.hooks, "return fetch(env.MOCK_URL)") as response:
        assert response.headers["x-from"] == "mock"
        upstream.put(f"key: {KEY[:9]}".encode())
        assert response.read(5) == b"key: "
        upstream.put(f"{KEY[9:]}.".encode())
        upstream.put(None)
        rest = response.read().decode()
    assert rest.startswith("OBELISK_SECRET_")
    assert rest.endswith(".")


@on_one_log
def test_a_secret_that_the_code_writes_in_pieces_is_masked(site):
    start = f"for (const each of 'a {KEY} b sk-4') c.enqueue(each); c.close()"
    assert site.hooks.post("/run", f"return from({{ start(c) {{ {start} }} }})").text == "a [secret] b sk-4"


@on_one_log
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("c.error(new Error('dried up'))", "dried up"),
        ("c.enqueue(7)", "must be an ArrayBuffer"),
        ("throw new Error('in a timer')", "in a timer"),
    ],
)
def test_a_failure_breaks_the_connection(site, fault, cause):
    start = f"console.log('a'); c.enqueue('first'); setTimeout(() => {{ {fault} }})"
    code = f"return from({{ start(c) {{ {start} }} }})"
    with opened(site.hooks, code) as response, pytest.raises(IncompleteRead) as cut:
        response.read()
    assert cut.value.partial == b"first"
    assert site.api.result(response.headers["x-id"]) == {"ok": None}
    assert any(cause in line for line in messages(site.api, response.headers["x-id"]))


@on_one_log
def test_a_head_that_cannot_be_sent_is_a_500_and_head_gets_no_body(site):
    assert site.hooks.post("/run", "return from({}, { headers: { a: '1\\x012' } })").status == 500
    with closing(site.hooks.send("HEAD", "/run", headers={"x-code": ENDLESS})) as connection:
        assert connection.getresponse().read() == b""
        connection.request("POST", "/run", "return new Response('next')")
        assert connection.getresponse().read() == b"next"


def test_reports_are_stored_before_a_later_byte_and_a_disconnect_cancels(site):
    code = f"""
        const id = obelisk.executionIdGenerate();
        async function start(c) {{
          await sleep(1);
          obelisk.schedule(id, "{HELD}", [], {{ hours: 1 }});
          console.log("scheduled");
          c.enqueue(id + "\\n"); // A secret may begin with the id's last letter, which would wait.
        }}
        return from({{ start, cancel: () => console.log("cancelled") }});
    """
    with opened(site.hooks, code) as response:
        scheduled, own = response.readline().decode().strip(), response.headers["x-id"]
        assert messages(site.api, own) == ["scheduled"]
        assert site.api.state(scheduled) == "pending_at"
    assert site.api.result(own) == {"ok": None}
    assert messages(site.api, own) == ["scheduled", "cancelled"]


@on_one_log
def test_an_idle_stream_sets_no_timer_and_still_learns_that_its_client_has_left(site):
    code = """
        const first = setTimeout(() => {});
        console.log("begun");
        return from({ cancel: () => console.log(`${setTimeout(() => {}) - first - 1} timers`) });
    """
    with opened(site.hooks, code) as response:
        own = response.headers["x-id"]
    assert site.api.result(own) == {"ok": None}
    assert messages(site.api, own) == ["begun", "0 timers"]


@on_one_log
def test_a_client_that_does_not_read_holds_the_source_back(site):
    code = """
        let made = 0;
        const chunk = new Uint8Array(1 << 20);
        const pull = (c) => (++made > 1000 ? c.close() : c.enqueue(chunk));
        console.log("begun");
        return from({ pull, cancel: () => console.log(`${made}`) });
    """
    with opened(site.hooks, code) as response:
        response.read(1 << 20)
        assert site.hooks.post("/run", "await sleep(300); return new Response('other')").text == "other"
    site.api.result(response.headers["x-id"])
    assert int(messages(site.api, response.headers["x-id"])[1]) < 20


@on_one_log
def test_a_busy_stream_starves_neither_its_timers_nor_other_requests(site):
    code = (
        "let over; setTimeout(() => over = 1); return from({ pull: (c) => over ? c.close() : c.enqueue('') })"
    )
    assert site.hooks.post("/run", code).text == ""
    code = "setTimeout(() => { console.log('busy'); for (;;); }, 200); console.log('a'); return from({})"
    with opened(site.hooks, code) as response:  # The site has one slot.
        eventually(lambda: "busy" in messages(site.api, response.headers["x-id"]))
        assert site.hooks.post("/run", "return new Response('other')").text == "other"


def test_two_of_the_apis_event_streams_are_merged(site):
    held = site.api.submit(HELD)
    code = f"""
        const headers = {{ authorization: `Bearer ${{env.OBELISK__API__TOKEN}}` }};
        const base = `${{env.API_URL}}/v1/executions/{held}`;
        const follow = (list) => fetch(`${{base}}/${{list}}?follow=true`, {{ headers }});
        const sources = await Promise.all(["logs", "responses"].map(follow));
        async function copy(source, c) {{
          const [reader, decoder] = [source.body.getReader(), new TextDecoder()];
          for (let rest = "", read; !(read = await reader.read()).done; ) {{
            const events = (rest + decoder.decode(read.value, {{ stream: true }})).split("\\n\\n");
            rest = events.pop();
            for (const event of events) c.enqueue(event.split("\\n")[0] + "\\n");
          }}
        }}
        const start = (c) => void Promise.all(sources.map((each) => copy(each, c))).then(() => c.close());
        return from({{ start }});
    """
    with opened(site.hooks, code) as response:
        assert response.readline() == b"event: logs\n"
        site.api.answer(site.api.wait_for(f"{held}.o:1-gate_1"), ok="open")
        assert response.read() == b"event: responses\n"


def test_a_followed_log_has_each_token_before_the_next_exists_and_holds_thousands(site, upstream):
    def tokens(events):
        for line in events:
            if line.startswith(b"data: "):
                yield from (each["message"] for each in json.loads(line[6:]))

    url = f"{site.api.url}/v1/executions/{site.api.submit(THINK)}/logs?follow=true"
    with urlopen(Request(url, headers={"Authorization": f"Bearer {TOKEN}"}), timeout=PATIENCE_S) as events:
        seen = tokens(events)
        for token in ("one", "two", "three"):
            upstream.put(token.encode())
            assert next(seen) == token
        upstream.put(b"x " * 5000)
        upstream.put(None)
        assert list(seen) == ["x"] * 5000


@on_one_log
@pytest.mark.slow
def test_a_shutdown_and_the_time_limits(site):
    """It is the last, since it leaves the server with short limits."""
    server, hooks, api = site.gateway, site.hooks, site.api
    code = "console.log('a'); return from({ SOURCE, cancel: () => console.log('b') })"
    idle = code.replace("SOURCE", "start: (c) => c.enqueue('first')")
    flood = code.replace("SOURCE", "pull: (c) => c.enqueue(new Uint8Array(1 << 20))")
    with opened(hooks, idle) as stopped:
        assert stopped.read(5) == b"first"
        server.stop()
        with pytest.raises(IncompleteRead):
            stopped.read()
    server.env |= {
        "OBELISK__WEBHOOKS__REQUEST_TIMEOUT__MILLISECONDS": "1500",
        "OBELISK__WEBHOOKS__MAX_STREAM_DURATION__MILLISECONDS": "1800",
    }
    site.start()
    assert failure_of(api.result(stopped.headers["x-id"]))["reason"].endswith("the server stopped")
    eventually(lambda: hooks.post("/run", "return new Response()").status == 200)
    with opened(hooks, flood) as stalled:
        answer = hooks.post("/run", idle)
        assert answer.text == "first"
        for each in (answer, stalled):
            assert api.result(each.headers["x-id"]) == {"ok": None}
            assert messages(api, each.headers["x-id"]) == ["a", "b"]
