"""Takes a real engine through what format 2 can store, says what it then shows, and finishes its runs."""

import json

from tekhen import Client
from tests.formats import outcomes
from tests.harness.engine import Engine, path_of
from tests.harness.server import TOKEN
from tests.harness.waiting import eventually

# Nothing may expire, however old the recording is.
AGELESS = {
    "OBELISK__MAINTENANCE__GC__ENABLED": "false",
    "OBELISK__MAINTENANCE__GC__AUDIT_MAX_AGE__HOURS": str(100 * 365 * 24),
}
ASK, COLLECT, GUARDED = "f:v/desk.ask", "f:v/flow.collect", "f:v/flow.guarded"
ECHO, RESIZE = "f:v/act.echo", "f:v/outside.resize"
EVERYTHING = "2,4,6 3000 36"


def stub_of(run):
    return f"{run}.n:answer_1"


def external(server):
    return Engine(server.output.partition("external is at ")[2].split()[0])


def _work(engine, result):
    claim = {"functions": [RESIZE], "wait_seconds": 30}
    (task,) = engine.request("POST", "/v1/tasks/claim", claim).json
    report = {"token": task["token"], "result": {"ok": result}, "logs": [{"message": "resizing"}]}
    assert engine.request("POST", "/v1/tasks/complete", report).status == 200


def _asking(client, key):
    run = client.submit(GUARDED, [key])
    eventually(lambda: client.state(run), "its callback URL")
    return run


def take(url, name):
    """Returns the ids of its runs, several of them unfinished. `name` tells two tours of one app apart."""
    engine, runs = Engine(url), {"name": name}
    with Client(url, TOKEN) as client:
        runs["chain"] = client.submit(COLLECT, [[]], idempotency_key=name, metadata={"tour": name})
        client.send(ASK, "from a client", execution_id=runs["chain"], message_id="first")
        runs["everything"] = client.submit("f:v/flow.everything", [runs["chain"]])
        assert client.result(runs["everything"]) == EVERYTHING
        eventually(lambda: len((client.state(runs["chain"]) or {}).get("notes", ())) == 2, "both messages")

        runs["unread"] = client.submit(COLLECT, [[]], paused=True)
        client.send(ASK, "enough", execution_id=runs["unread"])

        runs["failed"] = _asking(client, f"{name}-retry")
        client.terminate(runs["failed"])
        engine.result(runs["failed"])
        runs["retry"] = engine.wait_for(client.retry(runs["failed"]), "blocked_by_join_set")

        runs["holding"], runs["queued"] = _asking(client, name), client.submit(GUARDED, [name])
        runs["paused_on_failure"] = engine.wait_for(client.submit("f:v/act.flaky"), "paused")

        in_job = client.submit(ECHO, ["job"], paused=True, metadata={"job": name})
        runs["job"] = client.start_job("unpause", {"metadata": {"job": name}})
        assert list(client.follow_job(runs["job"]))[-1]["done"] == 1
        client.result(in_job)

        runs["deleted"] = client.submit(ECHO, ["to delete"])
        client.result(runs["deleted"])
        assert client.delete(runs["deleted"])

        worked = client.submit(RESIZE)
        _work(engine, "small")
        assert client.result(worked) == "small"
    return runs


def end(url):
    """Leaves what a further tour would disturb: a task that waits for a worker, and a paused function."""
    with Client(url, TOKEN) as client:
        client.pause_function(ECHO)
        return {"task": client.submit(RESIZE), "held": client.submit(ECHO, ["held"])}


def lasting_ids(engine):
    """A cron's driver changes, and starts runs, as time passes."""
    listed = engine.get("/v1/executions", show_derived=True, length=1000)
    drivers = {each["execution_id"] for each in listed if each["ffqn"].startswith("obelisk-cron-")}
    changing = drivers | {step["execution_id"] for driver in drivers for step in engine.steps(driver)}
    return [each["execution_id"] for each in listed if each["execution_id"] not in changing]


def views(engine, execution_ids):
    shown = outcomes.of_server(engine, execution_ids)
    for each, view in shown.items():
        view |= {part: engine.get(path_of(each, part)) for part in ("status", "state", "messages")}
    deployments = [each["deployment_id"] for each in engine.get("/v1/deployments")]
    found = {
        "executions": shown,
        "jobs": engine.get("/v1/jobs"),
        "manifests": [engine.get(f"/v1/deployments/{each}")["deployment_toml"] for each in deployments],
    }
    return json.loads(json.dumps(found))


def audit(engine):
    return engine.get("/v1/audit", length=200)["entries"]


def finish(url, tours, left):
    engine = Engine(url)
    with Client(url, TOKEN) as client:
        assert engine.state(left["held"]) == "pending_at"
        client.unpause_all_functions()
        assert client.result(left["held"]) == "held"
        _work(engine, "late")
        assert client.result(left["task"]) == "late"
        for runs in tours:
            name = runs["name"]
            assert engine.request("GET", path_of(runs["deleted"])).status == 410
            assert "waiting_for" in engine.status(runs["queued"])

            client.send(ASK, "a repeat", execution_id=runs["chain"], message_id="first")
            client.send(ASK, "enough", ffqn=COLLECT, idempotency_key=name)
            assert client.result(runs["chain"]) == ["from a client", "from a workflow"]

            for paused, result in (("unread", []), ("paused_on_failure", "up")):
                client.unpause(runs[paused])
                assert client.result(runs[paused]) == result

            engine.answer(stub_of(runs["failed"]), ok="late")
            assert client.result(runs["retry"]) == f"{name}-retry: late"
            for run in (runs["holding"], runs["queued"]):
                engine.answer(stub_of(run), ok="late")
                assert client.result(run) == f"{name}: late"
