"""Orders fail while their payment provider is down, and one command brings them back."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tekhen import Client
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.mock_http import MockHttp
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

ORDERS = 200
ORDER = "shop:app/flow.order"


def shop(provider_url):
    app = App()
    for step in ("reserve", "charge"):
        app.activity(
            f"shop:app/steps.{step}",
            f"""export default async (order) => {{
              if (!(await fetch(`{provider_url}/{step}/${{order}}`)).ok) throw "the provider is down";
              return "{step}d";
            }}""",
            {"order": "u32"},
            max_retries=0,
            exec={"lock_expiry": {"seconds": 60}},
            allowed_host=[{"pattern": provider_url, "methods": "*"}],
        )
    code = """import { reserve, charge } from "shop:app/steps";
    export default (order) => `${reserve(order)} and ${charge(order)}`;"""
    app.workflow(ORDER, code, {"order": "u32"})
    return app


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("log", ["embedded", "kafka"])
def test_one_command_restarts_failed_orders_while_a_node_is_killed(log, tmp_path, request):
    down = {"charge"}
    with ExitStack() as stack:
        provider = stack.enter_context(
            MockHttp(lambda seen: (503 if seen.target.split("/")[1] in down else 200, {}, b""))
        )
        manifest = shop(provider.url).write(tmp_path / "app")
        if log == "embedded":
            gateway = victim = stack.enter_context(Server(tmp_path / "server")).start("-d", manifest)
        else:
            cluster = stack.enter_context(Cluster(tmp_path, request.getfixturevalue("broker").address))
            gateway, victim = cluster.node().start("-d", manifest), cluster.node().start()
        client = stack.enter_context(Client(gateway.url, TOKEN))

        def count(state):
            return client.get("/execution-counts", function=ORDER)[state]

        def is_shared():
            partitions = client.get("/cluster")["partitions"]
            return len({each["owner"] for each in partitions if each["in_charge"]}) == 2

        if log == "kafka":
            eventually(is_shared, "both nodes to own partitions")
        for order in range(ORDERS):
            client.submit(ORDER, [order])
        eventually(lambda: count("finished_error") == ORDERS, "every order to fail", 120)

        down.clear()
        command = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "tekhen",
                *f"execution retry --all --ffqn {ORDER} --per-second 40 -y".split(),
            ],
            env=gateway.env | {"OBELISK_API_URL": gateway.url},
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.callback(command.kill)
        job = eventually(lambda: next((each for each in client.jobs() if each["done"] >= 20), None))
        victim.kill()
        assert job["done"] < ORDERS / 2
        if log == "embedded":
            victim.start()

        output = command.communicate(timeout=180)[0]
        assert command.returncode == 0
        assert output.endswith(f"Finished: {ORDERS} done and 0 refused, of {ORDERS}\n")
        eventually(lambda: count("finished_ok") == ORDERS, "every retry to finish", 120)
        assert sum(client.get("/execution-counts", function=ORDER).values()) == 2 * ORDERS
        seen = Counter(each.target for each in provider.requests)
        assert {seen[f"/reserve/{order}"] for order in range(ORDERS)} == {1}
        assert min(seen[f"/charge/{order}"] for order in range(ORDERS)) == 2


@pytest.mark.slow
def test_the_rate_holds_over_all_partitions(tmp_path, broker):
    with Cluster(tmp_path, broker.address) as cluster:
        node = cluster.node().start("-d", shop("http://127.0.0.1:1").write(tmp_path / "app"))
        with Client(node.url, TOKEN) as client:
            for order in range(12):
                client.submit(ORDER, [order], paused=True)
            began = time.monotonic()
            *_, job = client.follow_job(client.start_job("terminate", {"function": ORDER}, per_second=4))
            assert job["done"] == 12
            assert time.monotonic() - began >= 11 / 4
