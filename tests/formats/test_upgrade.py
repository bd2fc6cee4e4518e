"""Going from the first release to this one."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

from tekhen.config.settings import load_settings
from tekhen.disk.rocks import Rocks
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka import topics as kafka_topics
from tekhen.log.kafka.connection import Connection
from tests.formats import outcomes, tour
from tests.harness import topics
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.server import Server

HERE = Path(__file__).parent


def test_a_kafka_app_with_runs_in_flight_opens_and_finishes(tmp_path, broker):
    recorded = outcomes.load(HERE / "v1-scenarios" / "kafka-app.json.gz")
    with Cluster(tmp_path, broker.address, partitions=2) as cluster:
        settings = load_settings(None, cluster.env)
        asyncio.run(kafka_topics.ensure(Connection(settings), settings))
        for name, records in recorded["topics"].items():
            for partition in {partition for partition, _ in records}:
                payloads = [payload.encode() for place, payload in records if place == partition]
                topics.write(cluster, name, *payloads, partition=partition)
        engine = Engine(cluster.node().start().url)
        engine.cancel(recorded["delay"])
        engine.unpause(recorded["paused"])
        for stub in recorded["waiting"].values():
            engine.answer(stub, ok="late")
        expected = {recorded["done"]: "relayed", recorded["sleeping"]: "woken", recorded["paused"]: "mine"}
        for run, result in (expected | dict.fromkeys(recorded["waiting"], "2 late")).items():
            assert engine.result(run) == {"ok": result}


@pytest.mark.slow
def test_a_data_folder_gets_one_control_record_that_stops_an_earlier_server(tmp_path):
    """That server reads `control` before it stores its -d, and the inbox only afterwards."""
    streams = tour.read_records(HERE / "v1" / "tour")
    with Server(tmp_path) as server:
        tour.write_log(server.data_dir, streams)
        for _ in range(2):
            server.start().stop()
    with closing(Rocks(server.data_dir / "log", is_truth=True)) as rocks:
        formats = [json.loads(value[8:])["format"] for _, value in rocks.scan(b"control\0")]
    assert formats == [1] * len(streams["control"]) + [FORMAT]
