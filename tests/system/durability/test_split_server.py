"""A server whose gateway and publisher have processes of their own."""

import gzip
import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count
from threading import Event
from urllib.parse import urlsplit

import psutil
import pytest

from tekhen.config.settings import Cluster as ClusterSettings
from tekhen.config.settings import Settings
from tekhen.config.tokens import token_hash
from tekhen.node.processes import choice
from tekhen.scheduling.cores import cpu_quotas
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.processes import kill_and_check_for_orphans
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only a server on Linux splits")

SPLIT = {"OBELISK__PROCESSES": "split"}
ECHO, GATE = "shop:split/flow.echo", "shop:split/flow.gate"


def write_app(folder):
    app = App()
    app.workflow(ECHO, "export default text => text", {"text": "string"})
    app.workflow(GATE, "export default () => 'never'")
    return app.write(folder / "app")


def pids_of(server, name):
    """Of each such process that it has had."""
    return [int(pid) for pid in re.findall(rf"The {name} runs in process (\d+)", server.output)]


def replace(server, name):
    before = eventually(lambda: pids_of(server, name))
    os.kill(before[-1], signal.SIGKILL)
    eventually(lambda: pids_of(server, name) != before, f"a new {name}")
    assert f"The {name}'s process was killed by signal 9" in server.output


def send(server, request, token=TOKEN):
    """`request` lacks only its token. The connection stays open."""
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port), PATIENCE_S)
    connection.sendall(request.replace(b"\r\n", b"\r\nAuthorization: Bearer %s\r\n" % token.encode(), 1))
    return connection


def follow(server, execution_id, action, token=TOKEN):
    request = f"GET {path_of(execution_id, action)}?follow=true HTTP/1.1\r\nHost: x\r\n\r\n"
    connection = send(server, request.encode(), token)
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def rest_of(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def acknowledged_during(engine, mishap):
    """The ids and texts of what a client has had acknowledged, from before the mishap until after it."""
    acknowledged, is_over = {}, Event()

    def keep_submitting():
        for text in map(str, count()):
            with suppress(OSError, HTTPException):
                reply = engine.request("POST", "/v1/executions", {"ffqn": ECHO, "params": [text]})
                if reply.status != 503:  # A server that starts answers before it has its partitions.
                    assert reply.status == 201, reply
                    acknowledged[reply.json["ok"]] = text
            if is_over.wait(0.03):
                return

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(keep_submitting)
        try:
            eventually(lambda: acknowledged)
            mishap()
            before = len(acknowledged)
            eventually(lambda: len(acknowledged) > before or submitting.done())
        finally:
            is_over.set()
        submitting.result()
    return acknowledged


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    (folder / "server.toml").write_text("")
    with Server(folder, "-d", write_app(folder), "-s", folder / "server.toml", env=SPLIT) as server:
        yield server.start()


def test_the_gateway_has_the_clients_connections_and_no_token(split):
    gateway = psutil.Process(pids_of(split, "gateway")[-1])
    with follow(split, Engine(split.url).submit(GATE, paused=True), "status") as connection:
        assert connection.getsockname() in [each.raddr for each in gateway.net_connections()]
    assert TOKEN not in repr((gateway.environ(), gateway.cmdline()))


def test_a_relayed_request_is_answered_as_the_node_would(split):
    engine = Engine(split.url)
    large = json.dumps({"ffqn": ECHO, "params": ["x" * 900_000]}).encode()
    assert engine.request("POST", "/v1/executions", b"not gzip", {"Content-Encoding": "gzip"}).status == 400
    created = engine.request("POST", "/v1/executions", gzip.compress(large), {"Content-Encoding": "gzip"})
    assert engine.events(created.json["ok"])[0]["event"]["created"]["params"] == ["x" * 900_000]

    body = json.dumps({"execution_ids": [created.json["ok"]]}).encode()
    post = b"POST /v1/executions/status/batch HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    token = b"Authorization: Bearer %s\r\n" % TOKEN.encode()
    pipelined = [
        post
        + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body) - 1, body[1:]),
        b"HEAD /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
        post + b"Content-Length: %d\r\n\r\n%s" % (len(body), body),
        post + token + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body),
        b"GET /v1/caller HTTP/1.1\r\nHost: x\r\n%s\xff\r\n\r\n" % token.strip(),
        b"DELETE /v1/executions HTTP/1.1\r\nHost: x\r\n%s\r\n" % token,
        b"GET /readyz HTTP/1.0\r\n\r\n",
    ]
    statuses = re.findall(rb"HTTP/1\.\d (\d+)", rest_of(send(split, b"".join(pipelined))))
    assert list(map(int, statuses)) == [200, 200, 401, 100, 200, 401, 405, 200]
    with send(split, post + b"Content-Length: 9999999999\r\n\r\n{") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_what_one_client_sends_cannot_change_the_answer_to_another(split):
    """The node's parser finds no body in a CONNECT, so it would take that for the next request."""
    with send(split, b"CONNECT x:80 HTTP/1.1\r\nHost: x\r\n\r\n", "no-such-token") as connection:
        assert connection.recv(12) == b"HTTP/1.1 401"
    assert Engine(split.url).request("GET", "/v1/caller").status == 200


def test_the_metrics_count_each_request_once_wherever_it_was_answered(split):
    engine = Engine(split.url)
    for headers in ({}, {}, {"Content-Encoding": "identity"}):
        assert engine.request("POST", "/v1/messages", b"[", headers).status == 422
    series = 'tekhen_http_request_seconds_count{method="POST",route="/v1/messages",status="422"}'
    for _ in range(2):
        assert f"{series} 3.0" in engine.request("GET", "/metrics").text


def test_a_reload_reaches_the_gateway_and_its_successor(split):
    engine, config = Engine(split.url), split.folder / "server.toml"
    waiting = engine.submit(GATE, paused=True)

    def status_for_reader():
        headers = {"Authorization": "Bearer reader"}
        return engine.request("GET", path_of(waiting, "status"), headers=headers).status

    config.write_text(f'api.token_hashes = ["{token_hash("reader")}"]')
    split.process.send_signal(signal.SIGHUP)
    eventually(lambda: "Reloaded" in split.output)
    assert status_for_reader() == 200

    acknowledged = acknowledged_during(engine, lambda: replace(split, "gateway"))
    assert {each: engine.result(each)["ok"] for each in acknowledged} == acknowledged

    streams = [follow(split, waiting, action, "reader") for action in ("status", "logs")]
    config.write_text("")
    assert engine.request("POST", "/v1/admin/reload").status == 200
    assert status_for_reader() == 401
    assert [b"event: unauthorized" in rest_of(each) for each in streams] == [True, True]


def test_a_killed_server_leaves_no_process_and_a_stopped_one_breaks_its_streams(split):
    engine = Engine(split.url)

    def kill_and_start():
        os.kill(pids_of(split, "gateway")[-1], signal.SIGSTOP)  # It cannot end by itself.
        kill_and_check_for_orphans(split)
        split.start()

    acknowledged = acknowledged_during(engine, kill_and_start)
    assert {each: engine.result(each)["ok"] for each in acknowledged} == acknowledged

    waiting = engine.submit(GATE, paused=True)
    streams = [follow(split, waiting, action) for action in ("status", "logs")]
    (gateway,) = pids_of(split, "gateway")
    os.kill(gateway, signal.SIGTERM)  # as a service manager does
    split.stop()
    assert [rest_of(each).endswith(b"\r\n0\r\n\r\n") for each in streams] == [False, False]
    assert not psutil.pid_exists(gateway)
    assert "ERROR" not in split.output


def test_on_kafka_nothing_stays_unpublished_when_the_publisher_is_killed(tmp_path, broker):
    with Cluster(tmp_path, broker.address, partitions=1, env=SPLIT) as cluster:
        node = cluster.node().start("-d", write_app(tmp_path))
        engine = Engine(node.url)
        os.kill(eventually(lambda: pids_of(node, "publisher"))[0], signal.SIGSTOP)
        held = engine.submit(ECHO, "held")
        assert engine.result(held) == {"ok": "held"}
        assert topics.values(cluster, "results") == []
        acknowledged = {held: "held"} | acknowledged_during(engine, lambda: replace(node, "publisher"))

        def published():
            return {each["execution_id"]: each["result"]["ok"] for each in topics.values(cluster, "results")}

        eventually(lambda: published() == acknowledged, "every result")
        versions = [
            each["version"] for each in topics.values(cluster, "history") if each["execution_id"] == held
        ]
        assert versions == list(range(len(engine.events(held))))


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "150000 100000"}, [1.5]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/a:b", {"cpu/cpu.cfs_quota_us": "200000\n"}, [2]),
        ("2:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_a_cpu_limit_is_found_in_either_kind_of_control_group(tmp_path, groups, files, quotas):
    files = {"cpu/cpu.cfs_period_us": "100000\n", "../../../proc/self/cgroup": groups, **files}
    for path, text in files.items():
        (tmp_path / "sys/fs/cgroup" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys/fs/cgroup" / path).write_text(text)
    assert list(cpu_quotas(tmp_path)) == quotas


@pytest.mark.parametrize(
    ("cores", "quotas", "settings", "splits"),
    [
        (3, [], Settings(), False),
        (4, [], Settings(), True),
        (16, [8, 3.5], Settings(), False),
        (16, [], Settings(processes="single"), False),
        (16, [], Settings(cluster=ClusterSettings(roles=("gateway", "worker"))), False),
    ],
)
def test_a_processor_splits_by_itself_from_four_cores_on(monkeypatch, cores, quotas, settings, splits):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.setattr("tekhen.scheduling.cores.cpu_quotas", lambda _: quotas)
    assert choice.splits(settings) == splits
