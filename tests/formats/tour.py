"""Takes a real server through its kinds of event, and records what it stored and showed."""

import json
import tarfile
from contextlib import closing

import msgspec

from tekhen.disk.rocks import Rocks
from tekhen.formats import envelopes
from tekhen.formats.fold.apply import fold
from tekhen.log.streams import Record
from tekhen.store.partition import PartitionStore
from tests.formats import outcomes
from tests.harness.app import App
from tests.harness.engine import Engine, path_of
from tests.harness.server import Server
from tests.harness.waiting import eventually

_STREAMS = {"inbox": b"inbox-0\0", "control": b"control\0"}
_WAITS = {
    "sleep": 'try { obelisk.sleep({ days: 36500 }); } catch { return "woken"; }',
    "doze": 'obelisk.sleep({ seconds: 10 }); return "woke";',
    "ask": "return `${flaky(1)} ${ask()}`;",
    "wait-cancellable": "return ask();",
    "answer-self": 'askStub(askSubmit(set), { ok: "mine" }); return set.joinNext();',
    "delegate": "relaySchedule({ milliseconds: 1 }, askSubmit(set)); return set.joinNext();",
    "nap": 'obelisk.sleep({ milliseconds: 1 }); return "rested";',
}
_IMPORTS = """
import { flaky } from "f:v/act";
import { ask } from "f:v/desk";
import { askSubmit } from "f:v-obelisk-ext/desk";
import { askStub } from "f:v-obelisk-stub/desk";
import { relaySchedule } from "f:v-obelisk-schedule/flow";
"""


def _app(edition):
    app = App()
    numeric = {"params": {"n": "u32"}, "returns": "result<u32, string>"}
    app.activity(
        "f:v/act.flaky",
        'export default (n) => { console.warn("trying", n); if (n === 0) throw "zero"; return n + 1; }',
        **numeric,
        max_retries=2,
        retry_exp_backoff={"milliseconds": 1},
    )
    app.stub("f:v/desk.ask")
    for name, body in _WAITS.items():
        app.workflow(
            f"f:v/flow.{name}",
            f"// Edition {edition}{_IMPORTS}export default function () {{\n"
            f'const set = obelisk.createJoinSet({{ name: "s" }}); console.info("{name}"); {body} }}',
        )
    relay = f'{_IMPORTS}export default (id) => (askStub(id, {{ ok: "relayed" }}), "sent");'
    app.workflow("f:v/flow.relay", relay, {"id": "string"})
    app.table("cron", name="once", ffqn="f:v/act.flaky", params="[7]", schedule="@once")
    hook = (
        'import { flaky } from "f:v/act"; export default () => (console.log("hi"), Response.json(flaky(4)));'
    )
    app.table("webhook_endpoint_js", name="hook", routes=["/"], content=hook)
    return app


def views(engine):
    listed = engine.get("/v1/executions", show_derived=True, length=1000)
    shown = outcomes.of_server(engine, [each["execution_id"] for each in listed])
    return json.loads(json.dumps({each: {"status": engine.status(each), **shown[each]} for each in shown}))


def verdicts(folder, records):
    with closing(PartitionStore(folder, None, 0, 1)) as store:
        for offset, record in enumerate(records):
            payload, state = record["payload"].encode(), store.state()
            verdict = fold(state, envelopes.decode(payload), record["time_ms"])
            store.commit(state, Record(offset, record["time_ms"], payload))
            # The wording of a message may change.
            yield json.loads(msgspec.json.encode(msgspec.structs.replace(verdict, message="")))


def read_records(folder):
    lines = {name: (folder / f"{name}.jsonl").read_text().splitlines() for name in _STREAMS}
    return {name: list(map(json.loads, lines[name])) for name in _STREAMS}


def write_log(data_dir, streams):
    with closing(Rocks(data_dir / "log", is_truth=True)) as rocks:
        rocks.write(
            (_STREAMS[name] + offset.to_bytes(8), each["time_ms"].to_bytes(8) + each["payload"].encode())
            for name, records in streams.items()
            for offset, each in enumerate(records)
        )


def _run(server, scratch):
    """Returns the workflows that it leaves unfinished."""
    engine = Engine(server.start("-d", _app(1).write(scratch / "first")).url)

    def blocked(name):
        return engine.wait_for(engine.submit(f"f:v/flow.{name}"), "blocked_by_join_set")

    def asking(name):
        started = blocked(name)
        eventually(lambda: any("-ask_" in each for each in engine.descendants(started)), "its stub")
        return started, engine.descendants(started)[-1]

    assert engine.run("f:v/act.flaky", 0) == {"err": "zero"}
    assert engine.run("f:v/flow.answer-self") == {"ok": "mine"}
    assert engine.run("f:v/flow.delegate") == {"ok": "relayed"}
    assert Engine(server.output.partition("external is at ")[2].split()[0]).get("/") == 5
    cancelled, _ = asking("wait-cancellable")
    assert engine.cancel(cancelled).status in (200, 202)
    engine.result(cancelled)
    (upgraded, its_stub), (moved, _), (waiting, stub) = asking("ask"), asking("ask"), asking("ask")
    sleeping = blocked("sleep")
    assert engine.pause(sleeping).status == engine.unpause(sleeping).status == 200
    server.stop()

    server.start("-d", _app(2).write(scratch / "second"))
    engine.answer(its_stub, ok="yes")
    assert engine.result(upgraded) == {"ok": "2 yes"}
    assert engine.answer(its_stub, ok="no").status == 409
    digests = engine.get(path_of(moved, "upgrade"))
    reply = engine.request("PUT", path_of(moved, "upgrade"), {name: digests[name] for name in ("old", "new")})
    assert reply.status == 200, reply
    assert engine.run("f:v/flow.nap") == {"ok": "rested"}
    paused = engine.submit("f:v/flow.answer-self", paused=True)
    writes = engine.request("PUT", path_of(paused, "replay")).json["captured_writes"]
    assert engine.request("PUT", path_of(paused, "advance"), {"captured_writes": writes[:1]}).status == 200
    busy = {"state": ["locked", "pending"], "show_derived": True}
    eventually(
        lambda: (
            not any(engine.get("/v1/executions", ffqn_prefix=f"f:v/{x}", **busy) for x in ("act", "flow"))
        ),
        "calm",
    )
    delay = next(step["request"]["delay_id"] for step in engine.steps(sleeping) if "request" in step)
    return {"sleeping": sleeping, "delay": delay, "waiting": waiting, "stub": stub, "paused": paused}


def record(scratch, target):
    target.mkdir()
    with Server(scratch) as server:
        unfinished = _run(server, scratch)
        engine = Engine(server.url)
        shown = views(engine)
        # It comes due while no server runs, so it has no lasting view.
        unfinished["overdue"] = engine.wait_for(engine.submit("f:v/flow.doze"), "blocked_by_join_set")
    with tarfile.open(target / "data-folder.tar.gz", "w:gz") as archive:
        for path in sorted(server.data_dir.rglob("*")):
            # RocksDB's text files may name paths of this machine.
            if path.is_file() and not path.name.startswith(("LOG", "OPTIONS", "lock")):
                archive.add(path, path.relative_to(server.data_dir))
    with closing(Rocks(server.data_dir / "log", is_truth=True)) as rocks:
        for name, prefix in _STREAMS.items():
            rows = [
                {"time_ms": int.from_bytes(v[:8]), "payload": v[8:].decode()} for _, v in rocks.scan(prefix)
            ]
            (target / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    judged = list(verdicts(scratch / "fold", read_records(target)["inbox"]))
    outcomes.save(target / "expected.json.gz", {**unfinished, "verdicts": judged, "views": shown})
