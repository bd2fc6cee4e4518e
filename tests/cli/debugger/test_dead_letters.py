"""Listing and redriving dead letters."""

from contextlib import closing

from aiokafka import TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete

from tekhen.formats import limits
from tests.cli.debugger.shop import PLACE, RESERVE, Operator
from tests.cli.harness import HOSTILE, is_harmless
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.waiting import eventually

LATE = "shop:orders/order.late"


def letters_once_there_are(count, operator):
    return eventually(lambda: len(found := operator.engine.get("/v1/dead-letters")) == count and found)


def by_origin(letters):
    return sorted(letters, key=lambda each: (each["topic"].endswith("orders"), each["offset"]))


def test_the_embedded_log_has_none(embedded):
    assert embedded.engine.get("/v1/dead-letters") == []
    assert embedded.run("stream", "dead-letters", "--redrive").stdout.startswith("0 dead letters")


def test_a_fulfilment_that_could_not_wait_is_redriven(kafka):
    workflow = kafka.engine.submit(PLACE, "soon", paused=True)
    stub = f"{workflow}.o:2-approve_1"
    answers = [{"execution_id": stub, "result": {"ok": 1}}] * limits.EARLY_ANSWERS
    answers.append({"execution_id": stub, "result": {"ok": "yes"}})
    topics.write(kafka.cluster, "fulfilments", *answers, partition=0)

    def letters():
        return [each["execution_id"] for each in kafka.engine.get("/v1/dead-letters")].count(stub)

    eventually(lambda: letters() == 1, "the answer that found no room")
    kafka.engine.unpause(workflow)
    eventually(lambda: letters() == len(answers), "those of the wrong type")
    redriven = kafka.run("stream", "dead-letters", "--redrive", "-e", workflow, code=1).stdout
    assert (redriven.count(f"{stub} accepted\n"), redriven.count("still refused")) == (1, len(answers) - 1)
    assert kafka.engine.result(workflow) == {"ok": "yes"}


def test_a_redrive_after_a_fix_starts_each_execution_once(tmp_path, broker):
    def start(version, source_keys, *functions):
        app = App()
        for ffqn in functions:
            app.activity(ffqn, "export default (text) => `${text.length}`", {"text": "string"})
        source = f'topic = "{cluster.topic("orders")}"\nffqn = "{RESERVE}"\nstart = "earliest"\n'
        (tmp_path / "server.toml").write_text(f"[[kafka.source]]\n{source}{source_keys}")
        return node.start("-d", app.write(tmp_path / version), "-s", tmp_path / "server.toml")

    with Cluster(tmp_path, broker.address, partitions=1) as cluster:
        topics.administer(
            cluster, lambda admin: admin.create_topics([NewTopic(cluster.topic("orders"), 1, 1)])
        )
        node = cluster.node()
        with closing(Operator(start("1", 'idempotency_key = "/typo"', RESERVE))) as operator:
            texts = ["a" * 300_000, "small", "b" * 300_001, "kept"]
            topics.write(cluster, "submissions", *({"ffqn": LATE, "params": [text]} for text in texts))
            letters_once_there_are(4, operator)
            topics.write(cluster, "submissions", HOSTILE.encode())
            letters_once_there_are(5, operator)
            topics.write(cluster, "orders", {"id": 1})
            letters = letters_once_there_are(6, operator)
            assert [each["topic"] for each in letters[:2]] == [
                cluster.topic("orders"),
                cluster.topic("submissions"),
            ]
            letters = by_origin(letters)
            assert [each["offset"] for each in letters] == [0, 1, 2, 3, 4, 0]
            assert [each["truncated"] for each in letters] == [True, False, True, False, False, False]
            assert operator.engine.get("/v1/dead-letters", length=1) == letters[-1:]
            listed = operator.run("stream", "dead-letters").stdout
            assert is_harmless(listed)
            assert f"the active deployment has no function {LATE}" in listed

            node.stop()
            start("2", 'idempotency_key = "/id"', RESERVE, LATE)
            gone = {TopicPartition(cluster.topic("submissions"), 0): RecordsToDelete(2)}
            topics.administer(cluster, lambda admin: admin.delete_records(gone))
            first, second = (
                by_origin(operator.lines("stream", "dead-letters", "--redrive", code=1)) for _ in range(2)
            )

            outcomes = ["refused", "accepted", "accepted", "accepted", "refused", "accepted"]
            assert [each["outcome"] for each in first] == outcomes
            assert [each["outcome"] for each in second] == [
                o.replace("accepted", "repeated") for o in outcomes
            ]
            assert "no longer holds the rest" in first[0]["reason"]
            assert "not valid JSON" in first[4]["reason"]
            assert [each["execution_id"] for each in first[:5]] == [
                each["execution_id"] for each in letters[:5]
            ]
            results = [operator.engine.result(first[index]["execution_id"])["ok"] for index in (1, 2, 3, 5)]
            assert results == ["5", "300001", "4", "9"]
            assert len(operator.engine.get("/v1/executions")) == 4
            assert len(topics.read(cluster, "orders")) == 1
            # A restart may publish a letter again.
            assert len({record.value for record in topics.read(cluster, "dead-letters")}) == 6
