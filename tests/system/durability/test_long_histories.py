"""A history of many megabytes, in every place that replays one."""

import pytest

from tests.harness.app import App
from tests.harness.engine import Engine, path_of
from tests.harness.server import Server

FLOW = """
import { padSubmit } from "t:long-obelisk-ext/work";
export default function () {
  const ids = [], token = obelisk.randomString(20, 21);
  for (let i = 0; i < 50; i++) {
    const set = obelisk.createJoinSet();
    ids.push(padSubmit(set, `${i}${token}`.padEnd(100_000))), set.submitDelay({ hours: 1 });
    set.joinNext();
    set.close();
  }
  const version = obelisk.call("t:long/work.ask", []) + "VERSION";
  return `${version} ${ids.filter((id, i) => obelisk.getResult(id).trim() === `${i}${token}`).length}`;
}"""


def manifest(folder, version):
    app = App()
    app.workflow("t:long/flow.run-cancellable", FLOW.replace("VERSION", version))
    app.activity("t:long/work.pad", "export default (text) => text", {"text": "string"})
    app.stub("t:long/work.ask")
    return app.write(folder / version)


@pytest.mark.slow
def test_it_is_resumed_upgraded_and_replayed_from_the_store(tmp_path):
    with Server(tmp_path / "server") as server:
        engine = Engine(server.start("-d", manifest(tmp_path, "old")).url)
        run, cancelled = (engine.submit("t:long/flow.run-cancellable") for _ in range(2))
        for each in (run, cancelled):
            engine.wait_for(f"{each}.o:1-ask_1")
        engine.cancel(cancelled)
        engine.result(cancelled)
        server.stop()

        engine = Engine(server.start("-d", manifest(tmp_path, "new")).url)
        assert engine.request("PUT", path_of(run, "replay")).json["type"] == "blocked"
        assert engine.request("PUT", path_of(cancelled, "replay")).json["type"] == "finished"
        (frame,) = engine.get(path_of(run, "backtrace"))["wasm_backtrace"]["frames"]
        assert frame["symbols"][0]["line"] == 10
        engine.answer(f"{run}.o:1-ask_1", ok="on ")
        assert engine.result(run) == {"ok": "on new 50"}
        assert engine.request("PUT", path_of(run, "replay")).json["retval"] == {"ok": "on new 50"}
