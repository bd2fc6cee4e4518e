"""Streams of logs, responses and statuses. On Kafka they go through a gateway that owns no partition."""

import json
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.server import Server

BATCH = "/v1/executions/status/batch"
UNKNOWN = "E_01ARZ3NDEKTSV4RRFFQ69G5FAV"
# Shorter than the wait that a heartbeat ends, so a change that wakes nobody fails the test.
SILENCE_S = 12

APP = App()
APP.stub("t:follow/people.ask")
APP.activity("t:follow/work.say", "export default text => console.warn(text)", {"text": "string"}, "result")
TALK = APP.workflow(
    "t:follow/flow.talk",
    """
    export default function () {
      const set = obelisk.createJoinSet({ name: "asks" });
      for (;;) {
        set.submit("t:follow/people.ask", []);
        const text = set.joinNext();
        if (text === "end") return text;
        if (text === "child") obelisk.call("t:follow/work.say", [text]);
        else console.info(text);
      }
    }
    """,
)
HOURLY = APP.workflow(
    "t:follow/flow.hourly",
    "export default () => obelisk.call('t:follow/people.ask', [])",
    concurrency={"limit": 1},
    rate={"limit": 1, "per": {"hours": 1}},
)


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    manifest = APP.write(folder / "app")
    with ExitStack() as stack:
        if request.param == "kafka":
            cluster = stack.enter_context(Cluster(folder, request.getfixturevalue("broker").address))
            servers = [cluster.node("gateway"), cluster.node("processor,worker")]
        else:
            servers = [stack.enter_context(Server(folder))]
        for server in servers:
            server.launch("-d", manifest)
        for server in servers:
            server.wait_until_ready()
        yield Engine(servers[0].url)


@contextmanager
def following(engine, path, body=None, **query):
    """Gives the events as they come, each as its name, id and data."""

    def events():
        fields = {}
        for line in map(bytes.decode, response):
            assert not line.startswith(":"), "nothing woke the stream"
            if line == "\n":
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
                fields = {}
            else:
                fields.update([line.rstrip("\n").split(": ", 1)])

    headers = {"Authorization": f"Bearer {engine.token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(urlsplit(engine.url).netloc, timeout=SILENCE_S)) as connection:
        target = f"{path}?{urlencode({'follow': 'true', **query})}"
        connection.request("POST" if body else "GET", target, body and json.dumps(body), headers)
        response = connection.getresponse()
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        yield events()


def talking(engine, **fields):
    return engine.wait_for(engine.submit(TALK, **fields), "blocked_by_join_set")


def tell(engine, run, number, text):
    time.sleep(0.06)  # Otherwise a stream finds the change before it has begun to wait.
    assert engine.answer(f"{run}.n:asks_{number}", ok=text).status == 200


def messages(event):
    name, event_id, lines = event
    assert (name, event_id) == ("logs", lines[-1]["cursor"])
    return [line["message"] for line in lines]


def test_each_line_comes_while_the_execution_waits_and_filters_apply(engine):
    run = talking(engine)
    path = path_of(run, "logs")
    with (
        following(engine, path) as own,
        following(engine, path, show_derived="true") as all_lines,
        following(engine, path, show_derived="true", level="warn") as warnings,
        following(engine, path, length=1) as one,
    ):
        tell(engine, run, 1, "first")
        assert messages(next(own)) == messages(next(all_lines)) == ["first"]
        assert list(map(messages, one)) == [["first"]]
        tell(engine, run, 2, "child")
        assert messages(next(all_lines)) == messages(next(warnings)) == ["child"]
        tell(engine, run, 3, "last")
        assert messages(next(own)) == messages(next(all_lines)) == ["last"]
        tell(engine, run, 4, "end")
        assert [*own, *all_lines, *warnings] == []
    with following(engine, path, cursor="2999-01-01T00:00:00Z") as future:
        assert list(future) == []


def test_each_response_comes_while_the_execution_waits(engine):
    run = talking(engine)
    with (
        following(engine, path_of(run, "responses"), join_set="asks") as responses,
        following(engine, path_of(run, "events-and-responses"), version_from=1000) as both,
    ):
        name, event_id, snapshot = next(both)
        assert (name, event_id, snapshot["events"]) == ("events_and_responses", "1000:0", [])
        tell(engine, run, 1, "child")
        assert next(responses)[:2] == ("responses", "1")
        assert next(both)[1] in ("1000:1", "1000:2")
        tell(engine, run, 2, "end")
        assert [event[1] for event in responses] == ["3"]  # The child's is in another join set.
        assert list(both)[-1][1] == "1000:3"


def test_a_batch_has_each_existing_execution_once(engine):
    runs = [talking(engine) for _ in range(4)][::-1]
    reply = engine.request("POST", BATCH, {"execution_ids": [*runs, UNKNOWN, *runs * 100]})
    assert reply.json == [engine.status(run) | {"max_version": len(engine.events(run)) - 1} for run in runs]
    for refused in ([], ["E_1"], [f"{UNKNOWN}.n:a_{number}" for number in range(1, 202)]):
        assert engine.request("POST", BATCH, {"execution_ids": refused}).status == 400
    with following(engine, BATCH, {"execution_ids": [UNKNOWN]}) as events:
        assert list(events) == [("statuses", None, [])]


def test_followers_see_a_run_go_on_to_its_next_limit_though_its_history_stays(engine):
    first = engine.wait_for(engine.submit(HOURLY), "blocked_by_join_set")
    second = engine.submit(HOURLY)
    with (
        following(engine, BATCH, {"execution_ids": [second]}) as batch,
        following(engine, path_of(second, "status")) as single,
    ):
        statuses = zip((each[0] for _, _, each in batch), (each for _, _, each in single), strict=True)
        assert [status["waiting_for"]["limit"] for status in next(statuses)] == ["concurrency"] * 2
        engine.answer(f"{first}.o:1-ask_1", ok="done")
        assert [status["waiting_for"]["limit"] for status in next(statuses)] == ["rate"] * 2
    assert engine.event_names(second) == ["created"]


def test_a_followed_batch_sends_what_has_changed_until_all_have_finished(engine):
    def until_finished(run):
        for _, _, statuses in events:
            assert [status["execution_id"] for status in statuses] == [run]
            if statuses[0]["pending_state"]["status"] == "finished":
                return statuses[0]
        return None

    done, *runs = [talking(engine) for _ in range(5)]
    tell(engine, done, 1, "end")
    engine.result(done)
    late = engine.get("/v1/execution-id")
    with following(engine, BATCH, {"execution_ids": [done, late, *runs]}) as events:
        assert [status["execution_id"] for status in next(events)[2]] == [done, *runs]
        talking(engine, execution_id=late)
        for run in (late, *runs):
            tell(engine, run, 1, "end")
            assert until_finished(run)["max_version"] == len(engine.events(run)) - 1
        assert list(events) == []


@pytest.mark.parametrize("action", ["logs", "responses", "events-and-responses"])
def test_a_caller_who_takes_only_text_is_refused_before_the_stream(engine, action):
    reply = engine.request("GET", path_of(UNKNOWN, action), headers={"Accept": "text/plain"}, follow=True)
    assert reply.status == 406 and "text/event-stream" in reply.text
