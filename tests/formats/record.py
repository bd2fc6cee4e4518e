"""Records a new format version's files: python -m tests.formats.record [tests/formats/v2] [--force]"""

import argparse
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

from tekhen.formats import limits
from tests.formats import outcomes, tour
from tests.harness.app import App
from tests.harness.engine import Engine, path_of
from tests.harness.server import Server
from tests.harness.waiting import eventually
from tests.simulation.world import World

_SEEDS = range(12)


def simulated_inboxes(scratch):
    """They hold the repeats and races that a calm server never writes."""
    for seed in _SEEDS:
        with patch.object(World, "close_steps", (limits.CLOSE_STEPS,)):
            world = World(seed).run()
        for number, inbox in enumerate(world.inboxes):
            records = [(record.time_ms, record.payload.decode()) for record in inbox.records]
            place = {"number": number, "partitions": world.partitions, "records": records}
            yield {**place, "outcomes": list(outcomes.of_inbox(scratch / f"{seed}-{number}", **place))}


def app():
    built = App()
    built.activity(
        "f:v/act.double", "export default (n) => (console.log(n), 2 * n)", {"n": "u32"}, "result<u32>"
    )
    built.stub("f:v/desk.ask")
    built.workflow(
        "f:v/flow.wait",
        """
        import { double } from "f:v/act";
        import { ask } from "f:v/desk";

        export default function wait() {
          const [doubled, now, chance] = [double(21), Date.now(), Math.random()];
          console.info("asking");
          return `${doubled} ${ask()} ${now > 0} ${chance < 1}`;
        }
        """,
    )
    built.table("cron", name="once", ffqn="f:v/act.double", params="[1]", schedule="@once")
    hook = 'import { double } from "f:v/act"; export default () => Response.json(double(4));'
    built.table("webhook_endpoint_js", name="hook", routes=["/"], content=hook)
    return built


def record_server(scratch, target):
    server = Server(scratch, "-d", app().write(scratch / "app")).start()
    engine = Engine(server.url)
    done, waiting = engine.submit("f:v/flow.wait"), engine.submit("f:v/flow.wait", metadata={"a": "b"})
    stubs = [f"{each}.o:3-ask_1" for each in (done, waiting)]
    engine.answer(stubs[0], ok="yes")
    engine.result(done)
    engine.wait_for(stubs[1])
    paused = engine.submit("f:v/flow.wait", paused=True)
    writes = engine.request("PUT", path_of(paused, "replay")).json["captured_writes"]
    assert engine.request("PUT", path_of(paused, "advance"), {"captured_writes": writes}).status == 200
    assert Engine(server.output.partition("external is at ")[2].split()[0]).get("/") == 8
    eventually(
        lambda: (
            not engine.get(
                "/v1/executions", state=["locked", "pending"], ffqn_prefix="f:v/act", show_derived=True
            )
        ),
        "calm",
    )
    ids = [each["execution_id"] for each in engine.get("/v1/executions", show_derived=True, length=100)]
    expected = {"waiting": waiting, "stub": stubs[1], "executions": outcomes.of_server(engine, ids)}
    outcomes.save(target / "data-folder.json.gz", expected)
    (target / "history.json").write_text(engine.request("GET", path_of(done, "export")).text)
    server.kill()
    with tarfile.open(target / "data-folder.tar.gz", "w:gz") as archive:
        for path in sorted(server.data_dir.rglob("*")):
            if path.is_file() and not path.name.startswith("LOG"):  # RocksDB's diary names this machine.
                archive.add(path, path.relative_to(server.data_dir))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "v1")
    parser.add_argument("--force", action="store_true", help="replace the files of a recorded version")
    arguments = parser.parse_args()
    if arguments.folder.exists() and not arguments.force:
        parser.error(f"{arguments.folder} exists. Record into a new folder, or replace it with --force")
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch) / "recorded"
        target.mkdir()
        outcomes.save(target / "inboxes.json.gz", list(simulated_inboxes(Path(scratch))))
        record_server(Path(scratch) / "server", target)
        tour.record(Path(scratch) / "tour", target / "tour")
        shutil.copytree(target, arguments.folder, dirs_exist_ok=True)
