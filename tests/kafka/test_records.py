"""The public topics, as outside producers and consumers meet them."""

import asyncio
import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from ulid import ULID

from tekhen.core import ids
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of
from tests.harness.tools import need_tool
from tests.harness.waiting import PATIENCE_S, eventually
from tests.harness.workload import PatientEngine

LIMIT = 1 << 20
TEXT = {"text": "string"}
APP = App()
ECHO = APP.activity("t:r/work.echo", "export default (text) => text", TEXT)
REPEAT = APP.activity("t:r/work.repeat", "export default (n) => 'x'.repeat(n)", {"n": "u32"})
APP.stub("shop:orders/manager.approve", {"order": "string"})
ORDER = APP.workflow(
    "shop:orders/order.place",
    """
    import { approve } from "shop:orders/manager";
    export default (order) => `${order}: ${approve(order)}`;
    """,
    {"order": "string"},
)
PASS_ON = APP.workflow(
    "t:r/flow.pass-on",
    """
    export default function passOn(text) {
      const echoed = obelisk.call("t:r/work.echo", [text]);
      const answer = obelisk.call("shop:orders/manager.approve", [echoed]);
      return answer === `${text}!!` ? answer : "differs";
    }
    """,
    TEXT,
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, broker):
    folder = tmp_path_factory.mktemp("records")
    with Cluster(folder, broker.address) as running:
        running.engine = Engine(running.node().start("-d", APP.write(folder / "app")).url)
        yield running


def echo(text, **fields):
    return {"ffqn": ECHO, "params": [text], **fields}


def results_for(cluster, *texts):
    """The ids of the runs with each of these results, once all have one."""

    def found():
        records = topics.values(cluster, "results")
        runs = [
            {each["execution_id"] for each in records if each["result"] == {"ok": text}} for text in texts
        ]
        return all(runs) and runs

    return eventually(found, f"results {texts[:3]}")


def dead_letter(cluster, sent):
    def found():
        letters = topics.values(cluster, "dead-letters")
        place = (sent.topic, sent.partition, sent.offset)
        return [each for each in letters if (each["topic"], each["partition"], each["offset"]) == place]

    (letter,) = eventually(found, "a dead letter")
    return letter


def test_a_key_starts_one_execution_between_records_and_requests(cluster):
    record = echo("keyed", idempotency_key="order 7", metadata={"tenant": "a"})
    topics.write(cluster, "submissions", record, record, record)
    ((run,),) = results_for(cluster, "keyed")
    reply = cluster.engine.request("POST", "/v1/executions", echo("keyed"), {"Idempotency-Key": "order 7"})
    assert (reply.status, reply.json) == (200, {"ok": run})
    published = next(each for each in topics.read(cluster, "results") if each.key == run.encode())
    finished_at = cluster.engine.status(run)["pending_state"]["finished_at"]
    assert json.loads(published.value) == {
        "execution_id": run,
        "ffqn": ECHO,
        "idempotency_key": "order 7",
        "metadata": {"tenant": "a"},
        "finished_at": finished_at,
        "result": {"ok": "keyed"},
    }
    in_rest = [{"execution_id": run, "ffqn": ECHO, **event} for event in cluster.engine.events(run)]
    eventually(lambda: topics.histories(cluster).get(run) == in_rest)


def test_bad_records_become_dead_letters_and_block_nothing(cluster):
    reasons = [
        (None, "is null"),
        (b"", "not valid JSON"),
        (b"\xff\xfe", "not valid JSON"),
        (b"[" * 5000, "wrong shape"),
        (b'{"ffqn": "a", "params": %b}' % (b"[" * 200 + b"]" * 200), "nested deeper than the limit of 128"),
        ({"ffqn": ECHO}, "missing required field `params`"),
        (echo("a", idempotencyKey="k"), "unknown field `idempotencyKey`"),
        (echo("a", idempotency_key="k", execution_id=f"E_{ULID()}"), "not both"),
        (echo("a", execution_id="7"), "must be E_ and a ULID"),
        (echo(7), "the parameters do not fit"),
        ({"ffqn": "t:r/work.missing", "params": []}, "no function t:r/work.missing"),
    ]
    records = [record for record, _ in reasons]
    sent = topics.write(
        cluster, "submissions", *records, b"\xef\xbb\xbf" + json.dumps(echo("next")).encode(), partition=0
    )
    results_for(cluster, "next")
    letters = [dead_letter(cluster, each) for each in sent[:-1]]
    for letter, (_, reason) in zip(letters, reasons, strict=True):
        assert reason in letter["reason"]
    assert base64.b64decode(letters[2]["value_base64"]) == b"\xff\xfe"
    assert json.loads(letters[-1]["value"]) == records[-1]

    (early,) = topics.write(
        cluster, "fulfilments", {"execution_id": f"E_{ULID()}.n:a_1", "result": {"ok": "x"}}
    )
    assert "there is no execution" in dead_letter(cluster, early)["reason"]


def test_any_compression_keys_and_headers_and_only_committed_transactions(cluster):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        fields = {"key": b"\xff\0", "headers": [("é", b"\xff"), ("", None)], "timestamp_ms": 1}
        topics.write(cluster, "submissions", echo(codec * 100), options={"compression_type": codec}, **fields)

    async def transact():
        async with AIOKafkaProducer(
            bootstrap_servers=cluster.brokers, transactional_id=cluster.app_name
        ) as producer:
            for text, end in [
                ("aborted", producer.abort_transaction),
                ("committed", producer.commit_transaction),
            ]:
                await producer.begin_transaction()
                await producer.send_and_wait(
                    cluster.topic("submissions"), json.dumps(echo(text)).encode(), partition=1
                )
                await end()

    asyncio.run(transact())
    results_for(cluster, "committed", *(codec * 100 for codec in codecs))
    assert not any(b"aborted" in record.value for record in topics.read(cluster, "inbox"))


def test_a_value_at_the_limit_passes_whole_and_one_byte_more_is_refused(cluster):
    # Quotes are the worst case: each is escaped once in the value, and again in the inbox.
    text = '"' * ((LIMIT - len('[""]')) // 2)
    run = f"E_{ULID()}"
    stub = f"{run}.o:2-approve_1"
    over, _ = topics.write(
        cluster, "submissions", echo(text + "x"), {"ffqn": PASS_ON, "params": [text], "execution_id": run}
    )
    cluster.engine.wait_for(stub)
    answers = [{"execution_id": stub, "result": {"ok": text + tail}} for tail in ("!!!", "!!")]
    too_long, _ = topics.write(cluster, "fulfilments", *answers, partition=0)
    assert results_for(cluster, text + "!!") == [{run}]
    first, *_ = eventually(lambda: topics.histories(cluster).get(stub))
    assert first["event"]["created"]["params"] == [text]
    for refused in (over, too_long):
        letter = dead_letter(cluster, refused)
        assert f"({LIMIT + 1} bytes) exceeds the limit of {LIMIT} bytes" in letter["reason"]
        assert letter["truncated"]
    assert len(cluster.engine.run(REPEAT, LIMIT - 2)["ok"]) == LIMIT - 2
    assert failure_of(cluster.engine.run(REPEAT, LIMIT - 1))["kind"] == "value_too_large"


def test_the_manuals_kcat_commands(cluster):
    need_tool("kcat")
    page = (Path(__file__).parents[2] / "docs" / "records.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    script = script.replace("127.0.0.1:9092", cluster.brokers).replace(
        "-t tekhen.", f"-t {cluster.app_name}."
    )
    # A person runs each command once the one before has had its effect, and stops a consumer by hand.
    follow = """kcat() {
      case "$*" in *-C*) while command kcat -e "$@"; do sleep 0.1; done;; *) command kcat "$@";; esac
    }"""
    done = subprocess.run(
        ["bash", "-ec", f"{follow}\n{script}"], capture_output=True, timeout=PATIENCE_S, check=True
    )
    result = json.loads(done.stdout.splitlines()[-1])
    assert (result["execution_id"], result["result"]) == (
        ids.idempotent_id(ORDER, "A-17"),
        {"ok": "A-17: yes"},
    )


def test_each_record_starts_one_execution_through_crashes_rebalances_and_a_second_reading(tmp_path, broker):
    env = {"OBELISK__KAFKA__SESSION_TIMEOUT__SECONDS": "3"}
    with Cluster(tmp_path, broker.address, env=env) as cluster:
        first = cluster.node().start()
        texts = [f"record {number}" for number in range(1500)]
        topics.write(cluster, "submissions", *map(echo, texts[:500]))  # before there is any deployment
        first.stop()
        topics.write(cluster, "submissions", *map(echo, texts[500:1000]))  # while no node runs
        first.launch("-d", APP.write(tmp_path / "app"))
        eventually(lambda: topics.read(cluster, "results"))
        first.kill()
        second = cluster.node().launch()
        first.start()
        topics.write(cluster, "submissions", *map(echo, texts[1000:]))
        second.wait_until_ready().stop()
        assert {len(runs) for runs in results_for(cluster, *texts)} == {1}

        group = f"{cluster.app_name}.processors"

        def committed():
            offsets = topics.administer(cluster, lambda admin: admin.list_consumer_group_offsets(group))
            return sum(position.offset for position in offsets.values())

        eventually(lambda: committed() == len(texts))
        first.stop()
        topics.rewind(cluster, "submissions", group)
        first.start()
        for number in range(3):
            topics.write(cluster, "submissions", echo(f"last {number}"), partition=number)
        results_for(cluster, "last 0", "last 1", "last 2")
        assert sum(b'"submitted"' in record.value for record in topics.read(cluster, "inbox")) >= 2 * len(
            texts
        )
        assert len(PatientEngine([first.url]).listed()) == len(texts) + 3
