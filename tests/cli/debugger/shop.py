"""The application that these tests look into, and a user at its terminal."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.cli.harness import Account
from tests.harness.app import App
from tests.harness.engine import Engine
from tests.harness.server import TOKEN
from tests.harness.waiting import eventually

APP = App()
PLACE = APP.workflow(
    "shop:orders/order.place",
    """
    import { reserve } from "shop:orders/stock";
    import { approve } from "shop:orders/manager";
    export default function place(order) {
      reserve(order);
      return approve(order);
    }
    """,
    {"order": "string"},
)
RESERVE = APP.activity("shop:orders/stock.reserve", "export default (order) => order", {"order": "string"})
APPROVE = APP.stub("shop:orders/manager.approve", {"order": "string"})
COUNT = APP.activity("shop:orders/stock.count", "export default () => 'counted'", {"n": "u64"})
MISTYPED = APP.activity("shop:orders/stock.mistyped", "export default () => 7")
FLAKY = APP.activity(
    "shop:orders/stock.flaky",
    "export default () => { throw 'no' }",
    max_retries=2,
    retry_exp_backoff={"milliseconds": 1},
)
ENDLESS = APP.activity(
    "shop:orders/stock.endless",
    "export default () => new Promise((done) => setTimeout(done, 100000))",
    exec={"lock_expiry": {"seconds": 200}},
)
PATIENT = APP.activity(
    "shop:orders/stock.patient",
    "export default (text) => { throw text }",
    {"text": "string"},
    retry_exp_backoff={"hours": 1},
)
SPREAD = APP.workflow(
    "shop:orders/order.spread",
    """
    import { createJoinSet, sleep } from "obelisk:workflow@1.0.0";
    import { placeSubmit } from "shop:orders-obelisk-ext/order";
    import { patientSubmit } from "shop:orders-obelisk-ext/stock";
    export default function spread(text) {
      const all = createJoinSet({ name: "all" });
      placeSubmit(all, text);
      patientSubmit(all, text);
      sleep({ days: 1 });
    }
    """,
    {"text": "string"},
)
JSON_LOGS = {"OBELISK__LOG__CONSOLE__STYLE": "json"}


class Operator(Account):
    def __init__(self, server):
        super().__init__(server.folder)
        self.server = server
        self.engine = Engine(server.url)
        self.env |= {"OBELISK_API_URL": server.url, "OBELISK_API_TOKEN": TOKEN}

    def lines(self, *args, **options):
        return [json.loads(line) for line in self.run(*args, "--json", **options).stdout.split("\n")[:-1]]

    def waiting_order(self, order):
        """The ids of a workflow and of the stub that it waits for."""
        workflow = self.engine.submit(PLACE, order)
        return workflow, self.engine.wait_for(f"{workflow}.o:2-approve_1")


def start_with_json_logs(server, *arguments):
    server.env |= JSON_LOGS
    server.launch(*arguments)

    def ready():
        assert server.is_running, server.output
        return [line for line in log_of(server) if line["message"].startswith("Server is ready")]

    server.url = eventually(ready)[0]["message"].split()[-1]
    return server


def log_of(server):
    return [json.loads(line) for line in server.output.split("\n")[:-1]]


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(Engine(server.url).request("GET", "/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"tekhen_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
