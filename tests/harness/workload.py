"""A mixed load for servers that are being killed, and the checks that nothing was lost or done twice.

    with Workload(urls, seed=1) as load:
        ...  # break things, calling load.wait_for_progress() in between; end with a server up
    load.check()

A write is repeated, at any of the URLs, until it is acknowledged, and never after: a lost one stays lost.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from typing import NamedTuple

from ulid import ULID

from tests.harness.app import App
from tests.harness.engine import Engine, path_of
from tests.harness.waiting import eventually

APP = App()
_NUMBER = {"params": {"n": "u32"}, "returns": "result<u32, string>"}

# With no retries, an interruption that was counted as a failure gives a wrong result.
APP.activity(
    "t:load/work.double",
    "export default async (n) => { await new Promise((go) => setTimeout(go, n % 3 * 30)); return 2 * n; }",
    **_NUMBER,
    max_retries=0,
)
APP.activity(
    "t:load/work.flaky",
    "export default (n) => { if (Math.random() < 0.4) throw 'not now'; return n + 1; }",
    **_NUMBER,
    max_retries=50,
    retry_exp_backoff={"milliseconds": 1},
)
APP.stub("t:load/person.reply", returns="result<u32, string>")
CHAIN = APP.workflow(
    "t:load/flow.chain",
    """
    import { flaky } from "t:load/work";
    export default function chain(n) {
      let total = 0;
      for (let step = 0; step < n; step++) {
        total = flaky(total);
        console.log("step", step);
        obelisk.sleep({ milliseconds: 15 });
      }
      return total;
    }
    """,
    **_NUMBER,
)
FAN_OUT = APP.workflow(
    "t:load/flow.fan-out",
    """
    import { doubleSubmit } from "t:load-obelisk-ext/work";
    export default function fanOut(n) {
      const set = obelisk.createJoinSet({ name: "all" });
      for (let i = 1; i <= n; i++) doubleSubmit(set, i);
      let total = 0;
      for (let i = 1; i <= n; i++) total += set.joinNext();
      return total;
    }
    """,
    **_NUMBER,
)
ASK = APP.workflow(
    "t:load/flow.ask",
    """
    import { replySubmit } from "t:load-obelisk-ext/person";
    export default function ask(n) {
      const set = obelisk.createJoinSet({ name: "reply" });
      replySubmit(set);
      set.submitDelay({ hours: 1 });
      return n + set.joinNext();
    }
    """,
    **_NUMBER,
)
DELEGATE = APP.workflow(
    "t:load/flow.delegate",
    """
    import { replySubmit } from "t:load-obelisk-ext/person";
    import { relaySchedule } from "t:load-obelisk-schedule/flow";
    export default function delegate(n) {
      const set = obelisk.createJoinSet({ name: "reply" });
      relaySchedule({ milliseconds: 40 }, replySubmit(set), n);
      return set.joinNext();
    }
    """,
    **_NUMBER,
)
RELAY = APP.workflow(
    "t:load/flow.relay",
    """
    import { replyStub } from "t:load-obelisk-stub/person";
    export default function relay(id, n) {
      replyStub(id, { ok: 3 * n });
      return id;
    }
    """,
    {"id": "string", "n": "u32"},
)

_ANSWER = 1000


class Job(NamedTuple):
    id: str
    ffqn: str
    n: int

    @property
    def result(self):
        n = self.n
        return {"ok": {CHAIN: n, FAN_OUT: n * (n + 1), ASK: n + _ANSWER, DELEGATE: 3 * n}[self.ffqn]}

    @property
    def children(self):
        return self.n if self.ffqn in (CHAIN, FAN_OUT) else 1

    @property
    def stub_id(self):
        return f"{self.id}.n:reply_1"


class RetryingEngine(Engine):
    """Repeats a request, going round the URLs, until a server answers it. Not for POST without a key."""

    def __init__(self, urls):
        super().__init__(urls[0])
        self._engines = [Engine(url) for url in urls]
        self._turn = 0

    def request(self, *arguments, **query):
        def answer():
            self._turn += 1
            try:
                reply = self._engines[self._turn % len(self._engines)].request(*arguments, **query)
            except (OSError, HTTPException):
                return None
            return None if reply.status == 503 else reply

        return eventually(answer, f"an answer to {arguments[:2]}")

    def result(self, execution_id):
        def finished():
            reply = self.request("GET", path_of(execution_id))
            assert reply.status in (200, 425), (execution_id, reply)
            return reply.status == 200 and reply.json

        return eventually(finished, f"{execution_id} to finish")

    def listed(self, **filters):
        """Every match, newest first."""
        found, cursor = [], {}
        while page := self.get("/v1/executions", length=1000, **cursor, **filters):
            found += page
            cursor = {"cursor": page[-1]["execution_id"]}
        return found


class Workload:
    """Runs against servers that have `APP` deployed and no other executions of it."""

    def __init__(self, urls, seed, clients=3):
        self.jobs = []  # acknowledged
        self._urls = list(urls)
        self._seeds = [f"{seed}-{number}" for number in range(clients)]
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(clients)
        self._clients = []

    def __enter__(self):
        self._clients = [self._pool.submit(self._client, random.Random(seed)) for seed in self._seeds]
        return self

    def __exit__(self, error_type, *_):
        self._stopping.set()
        self._pool.shutdown(wait=error_type is None)
        if error_type is None:
            for client in self._clients:
                client.result()

    def wait_for_progress(self, jobs=1):
        """Until this many more submissions have been acknowledged."""
        wanted = len(self.jobs) + jobs

        def progressed():
            for client in self._clients:
                if client.done():
                    client.result()
            return len(self.jobs) >= wanted

        eventually(progressed, "submissions to be acknowledged")

    def _client(self, chance):
        engine = RetryingEngine(self._urls)
        while not self._stopping.wait(chance.uniform(0, 0.03)):
            job = Job(f"E_{ULID()}", chance.choice([CHAIN, FAN_OUT, ASK, DELEGATE]), chance.randint(1, 8))
            reply = engine.request("PUT", path_of(job.id), {"ffqn": job.ffqn, "params": [job.n]})
            assert reply.status in (200, 201), reply
            self.jobs.append(job)
            if job.ffqn == ASK:
                reply = engine.answer(job.stub_id, ok=_ANSWER)
                assert reply.status == 200, reply

    def check(self):
        """Waits for everything to finish."""
        engine = RetryingEngine(self._urls)
        assert {job.ffqn for job in self.jobs} == {CHAIN, FAN_OUT, ASK, DELEGATE}
        for job in self.jobs:
            assert engine.result(job.id) == job.result, job
            self._check_history(engine, job)

        relays = [row["execution_id"] for row in engine.listed(function=RELAY)]
        answered = sorted(engine.result(relay).get("ok", relay) for relay in relays)
        assert answered == sorted(job.stub_id for job in self.jobs if job.ffqn == DELEGATE)

        stored = engine.listed(package="t:load", show_derived=True)
        assert len(stored) == len(relays) + sum(1 + job.children for job in self.jobs)
        assert engine.listed(package="t:load", show_derived=True, hide_finished=True) == []

    def _check_history(self, engine, job):
        requests = [step["request"] for step in engine.steps(job.id) if step["type"] == "join_set_request"]
        asked_for = [step["child_execution_id"] for step in requests if "child_execution_id" in step]
        answered = [
            row["child_execution_id"] for row in engine.responses(job.id) if "child_execution_id" in row
        ]
        assert len(asked_for) == job.children, job
        assert sorted(asked_for) == sorted(answered) == sorted(engine.descendants(job.id)), job
        if job.ffqn == CHAIN:
            assert engine.logs(job.id) == [("info", f"step {step}") for step in range(job.n)], job
