"""Finished workflows of one step, written straight into a Kafka inbox to fill it fast."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from aiokafka import AIOKafkaProducer

from benchmarks import histories
from tekhen.formats import envelopes, events, ids
from tekhen.formats.fold.apply import fold
from tekhen.formats.fold.state import State
from tekhen.formats.outputs import OutputTopic
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster

_AT_ONCE = 2000


def declare(app: App) -> None:
    app.activity(histories.INCREMENT, "export default (n) => n + 1", {"n": "u32"}, "result<u32>")
    source = f"export default () => obelisk.call('{histories.INCREMENT}', [0])"
    app.workflow(histories.CHAIN, source, {"steps": "u32"}, "result<u32>")


def append(cluster: Cluster, partitions: int, count: int) -> None:
    """They count as published. No node may be running, and the inbox must be whole and hold a deployment."""
    states = [State({}.get, number, partitions) for number in range(partitions)]
    for record in topics.read(cluster, "inbox"):
        fold(states[record.partition], envelopes.decode(record.value), record.timestamp)
    deployment_id = states[0].partition.active_deployment_id
    published = [Counter(state.partition.outputs) for state in states]
    each_adds = _outputs_of_one(states, deployment_id)

    def batches() -> Iterator[dict[int, list[events.Event]]]:
        new_ids = (histories.new_id() for _ in range(count))
        while drawn := list(islice(new_ids, _AT_ONCE)):
            batch: dict[int, list[events.Event]] = {}
            for workflow_id in drawn:
                number = ids.partition_of(workflow_id, partitions)
                batch.setdefault(number, []).extend(histories.chain(deployment_id, workflow_id, 1))
                published[number] += each_adds
            for number, new in batch.items():
                new += [events.Published(topic, through) for topic, through in published[number].items()]
            yield batch

    asyncio.run(_write(cluster, batches()))


def _outputs_of_one(states: list[State], deployment_id: str) -> Counter[OutputTopic]:
    workflow_id = histories.new_id()
    state = states[ids.partition_of(workflow_id, len(states))]
    before = Counter(state.partition.outputs)
    for event in histories.chain(deployment_id, workflow_id, 1):
        verdict = fold(state, envelopes.decode(envelopes.encode(event)), state.partition.latest_us // 1000)
        if not verdict.succeeded:
            raise RuntimeError(f"the fold refuses {event}: {verdict.message}")
    return Counter(state.partition.outputs) - before


async def _write(cluster: Cluster, batches: Iterable[dict[int, list[events.Event]]]) -> None:
    options = {"max_batch_size": 4 << 20, "max_request_size": 5 << 20, "compression_type": "snappy"}
    async with AIOKafkaProducer(bootstrap_servers=cluster.brokers, acks="all", **options) as producer:
        for batch in batches:
            sent = []
            for number, new in batch.items():
                records = producer.create_batch()
                if not all(
                    records.append(key=None, value=envelopes.encode(each), timestamp=None) for each in new
                ):
                    raise RuntimeError("the records do not fit in one batch")
                sent.append(await producer.send_batch(records, cluster.topic("inbox"), partition=number))
            await asyncio.gather(*sent)
