"""The record schemas, against what a real node and its clients put on Kafka."""

import pytest

from tests.contracts.schemas import published, record_validator
from tests.contracts.tour import take_tour
from tests.harness import topics
from tests.harness.cluster import Cluster
from tests.harness.mock_http import MockHttp
from tests.harness.waiting import eventually

ID = "E_01ARZ3NDEKTSV4RRFFQ69G5FAV"
ECHO = {"ffqn": "t:c/work.echo", "params": ["hi"]}
MESSAGE = {"stub": "t:c/person.reply", "result": {"ok": "a message"}}
BY_KEY = {"ffqn": "t:c/flow.ask", "idempotency_key": "k"}
FITTING = {
    "submissions": [
        ECHO,
        ECHO | {"idempotency_key": "order-1", "execution_id": None, "metadata": {"by": "a test"}},
        {"ffqn": "t:c/flow.ask", "params": [], "execution_id": ID},
    ],
    "fulfilments": [
        {"execution_id": f"{ID}.o:1-reply_1", "result": {"ok": "by topic"}},
        MESSAGE | BY_KEY | {"params": [], "message_id": "m", "execution_id": None},
    ],
}
MISFITTING = {
    "submissions": [
        {"ffqn": "t:c/work.echo"},
        ECHO | {"params": "hi"},
        ECHO | {"idempotencyKey": "order-2"},
        ECHO | {"idempotency_key": ""},
        ECHO | {"execution_id": f"{ID}.o:1-reply_1"},
        ECHO | {"execution_id": ID, "idempotency_key": "order-3"},
        ECHO | {"metadata": {"count": 1}},
        None,
    ],
    "fulfilments": [
        {"execution_id": "E_1", "result": {"ok": "x"}},
        {"execution_id": f"{ID}.o:1-reply_1", "result": {}},
        {"execution_id": f"{ID}.o:1-reply_1", "result": {"okay": "x"}},
        {"execution_id": f"{ID}.o:1-reply_1", "result": {"ok": "x", "err": "y"}},
        MESSAGE,
        MESSAGE | BY_KEY | {"execution_id": ID},
        MESSAGE | BY_KEY | {"message_id": ""},
        MESSAGE | BY_KEY | {"params": "hi"},
        MESSAGE | {"execution_id": ID, "params": []},
    ],
}
NOT_TEXT = b"\xff\xfe"
REFUSED = sum(map(len, MISFITTING.values())) + 1
WRITTEN_BY_NODES = ["results", "history", "dead-letters", "inbox", "control", "activities"]


@pytest.fixture(scope="module")
def traffic(tmp_path_factory, broker):
    with MockHttp() as outside, Cluster(tmp_path_factory.mktemp("traffic"), broker.address) as cluster:
        engine = take_tour(cluster.node(), outside.url).engine
        topics.write(cluster, "submissions", *FITTING["submissions"], *MISFITTING["submissions"], NOT_TEXT)
        engine.wait_for(ID, "blocked_by_join_set")
        topics.write(cluster, "fulfilments", *FITTING["fulfilments"], *MISFITTING["fulfilments"])
        eventually(lambda: len(topics.read(cluster, "dead-letters")) >= REFUSED, "the dead letters")
        eventually(lambda: ID in {each["execution_id"] for each in topics.values(cluster, "results")})

        # A node sends no offer that its own worker would read.
        cluster.node("worker").start()

        def has_offered():
            assert engine.run("t:c/work.echo", "hi") == {"ok": "hi"}
            return topics.read(cluster, "activities")

        eventually(has_offered, "an offer to the other worker")

        def history_is_whole():
            published_events = topics.histories(cluster)
            return all(len(published_events.get(each, ())) >= count for each, count in counts.items())

        listed = engine.get("/v1/executions", show_derived=True, length=1000)
        counts = {each["execution_id"]: len(engine.events(each["execution_id"])) for each in listed}
        eventually(history_is_whole, "the history to be published")
        return {topic: topics.values(cluster, topic) for topic in WRITTEN_BY_NODES}


@pytest.mark.parametrize("topic", WRITTEN_BY_NODES)
def test_every_record_fits_its_schema(traffic, topic):
    assert traffic[topic]
    validator = record_validator(topic)
    for record in traffic[topic]:
        validator.validate(record)


def test_the_schemas_and_the_node_refuse_the_same_input(traffic):
    for topic in ("submissions", "fulfilments"):
        fits = record_validator(topic).is_valid
        assert all(map(fits, FITTING[topic]))
        assert not any(map(fits, MISFITTING[topic]))
    letters = {(each["topic"], each["partition"], each["offset"]): each for each in traffic["dead-letters"]}
    assert len(letters) == REFUSED
    assert [each["value_base64"] for each in letters.values() if each["value_base64"]] == ["//4="]


def test_a_retrys_records_name_the_run_that_it_follows(traffic):
    result = next(each for each in traffic["results"] if "retry_of" in each)
    own = (each for each in traffic["history"] if each["execution_id"] == result["execution_id"])
    assert next(own)["event"]["created"]["retry_of"] == result["retry_of"] == result["known_as"]


def choices(topic, union):
    """The definitions that a union consists of, or for a choice of words the `enum`."""
    named = published(f"records/{topic}.schema.json")["definitions"]
    members = named[union]["anyOf"]
    return [named[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in members]


def test_the_traffic_has_every_kind_of_history_record(traffic):
    events = [record["event"] for record in traffic["history"]]
    kinds = {
        name for each in choices("history", "EventContent") for name in each.get("enum") or each["required"]
    }
    assert {event if isinstance(event, str) else next(iter(event)) for event in events} == kinds
    steps = {event["history_event"]["event"]["type"] for event in events if "history_event" in event}
    assert steps == {each["properties"]["type"]["enum"][0] for each in choices("history", "Step")}


def test_the_traffic_has_every_kind_of_result_and_the_events_of_the_inbox(traffic):
    assert {next(iter(each["result"])) for each in traffic["results"]} == {"ok", "err", "execution_failure"}
    assert {each["type"] for each in traffic["control"]} >= {"file_part", "deployment", "activation"}
    assert {each["event"]["type"] for each in traffic["inbox"]} >= {
        *("activated", "published", "submitted", "stub_answered", "timer_fired", "decided", "advanced"),
        *("cancel_requested", "pause_requested", "unpause_requested", "upgrade_tried", "upgrade_requested"),
        *("attempt_started", "attempt_logged", "attempt_ended", "webhook_reported", "cron_fired"),
        *("schedule_requested", "stub_answer_requested", "request_answered"),
    }
