"""The public topics need not have the inbox's partition count."""

import json

from aiokafka.admin import NewTopic

from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.waiting import eventually

COUNTS = {"submissions": 5, "fulfilments": 1, "results": 1, "history": 2, "dead-letters": 7}
APP = App()
APP.stub("t:p/person.reply")
ASK = APP.workflow("t:p/flow.ask", "export default () => obelisk.call('t:p/person.reply', [])")


def test_each_public_topic_has_a_count_of_its_own(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=3) as cluster:
        settings = {"max.message.bytes": str(8 << 20)}
        wanted = [NewTopic(cluster.topic(name), n, 1, topic_configs=settings) for name, n in COUNTS.items()]
        topics.administer(cluster, lambda admin: admin.create_topics(wanted))
        node = cluster.node().start("-d", APP.write(tmp_path / "app"))
        engine = Engine(node.url)

        runs = [f"E_{number:026}" for number in range(COUNTS["submissions"])]
        for number, run in enumerate(runs):
            submission = {"execution_id": run, "ffqn": ASK, "params": []}
            topics.write(cluster, "submissions", submission, *[b"not JSON"] * 8, partition=number)
        answers = [{"execution_id": f"{run}.o:1-reply_1", "result": {"ok": run}} for run in runs]
        topics.write(cluster, "fulfilments", *answers)

        def results():
            return {each["execution_id"]: each["result"] for each in topics.values(cluster, "results")}

        eventually(lambda: results() == {run: {"ok": run} for run in runs})
        eventually(lambda: topics.histories(cluster).keys() >= set(runs))
        eventually(lambda: len(topics.read(cluster, "dead-letters")) == 8 * len(runs))
        last = topics.read(cluster, "dead-letters")[-1]
        assert json.loads(last.value)["value"] == "not JSON"
        path = "/v1/streams/dead-letters/{}"
        assert [engine.request("GET", path.format(number)).status for number in (6, 7)] == [200, 404]
        node.stop()
        node.start()  # It now looks for history, on the partitions that there are.
