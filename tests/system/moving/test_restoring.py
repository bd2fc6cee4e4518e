"""Interrupted and refused restores. They run in this process, from the data folder that 0.1.0 wrote."""

import asyncio
import itertools
from contextlib import closing
from pathlib import Path

import pytest
from aiokafka.admin import NewTopic

from tekhen.cluster.sources import SourceReader
from tekhen.config.settings import Source, load_settings
from tekhen.deployment import verify
from tekhen.deployment.verify import Options
from tekhen.formats import envelopes
from tekhen.formats.control_records import SourceStarted
from tekhen.formats.events import ClockCorrected
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.connection import Connection
from tekhen.log.kafka.log import open_kafka
from tekhen.log.kafka.sending import Sender
from tekhen.node.data_folder import DataFolder
from tekhen.node.moving import backing_up, exporting, files
from tekhen.node.moving.backing_up import back_up_cluster
from tekhen.node.moving.restoring import restore
from tekhen.node.services import open_services
from tekhen.protocol.errors import StorageError
from tekhen.registry.registry import Registry
from tekhen.store import restoring
from tekhen.store.partition import PartitionStore
from tests.formats.test_formats import EXPECTED, unpack
from tests.harness import topics
from tests.harness.app import App
from tests.harness.cluster import SECRET, Cluster
from tests.harness.engine import Engine, path_of
from tests.harness.snapshots import take
from tests.harness.waiting import eventually


class Killed(Exception):
    pass


@pytest.fixture
def released(tmp_path):
    unpack(tmp_path / "released")
    (log,) = (tmp_path / "released").rglob("log")
    return log.parent


@pytest.fixture
def new_app(tmp_path, broker):
    numbers = itertools.count()
    return lambda partitions=2: Cluster(tmp_path / str(next(numbers)), broker.address, partitions=partitions)


def settings_of(cluster):
    return load_settings(None, cluster.env)


def restore_into(cluster, source):
    return asyncio.run(restore(source, settings_of(cluster), SECRET))


def back_up(cluster, target):
    asyncio.run(back_up_cluster(settings_of(cluster), SECRET, target))
    return target


async def with_registry(cluster, folder, act):
    async with open_services() as services:
        log = await services.enter_async_context(open_kafka(settings_of(cluster)))
        await services.start(log.serve())
        registry = services.enter_context(closing(Registry(folder, log, Options())))
        await services.start(registry.serve())
        await registry.catch_up()
        return await act(registry)


def die_after_sends(monkeypatch, count):
    send, sends = Sender.send, itertools.count(1)

    async def send_and_die(*arguments):
        acknowledged = await send(*arguments)
        if next(sends) == count:
            raise Killed
        return acknowledged

    monkeypatch.setattr(Sender, "send", send_and_die)


def test_a_restore_that_dies_again_and_again_ends_whole_and_moves_on(
    new_app, released, tmp_path, monkeypatch
):
    before = {path: path.read_bytes() for path in released.rglob("*") if path.is_file()}
    with new_app() as first, new_app(5) as second:
        deaths = 0
        for sends in itertools.chain([1, 1], itertools.count(3, 2)):
            with monkeypatch.context() as patches:
                die_after_sends(patches, sends)
                try:
                    restore_into(first, released)
                except Killed:
                    deaths += 1
                else:
                    break
            if topics.values(first, "control")[-1]["type"] == "restore_finished":
                break
            if deaths == 2:
                assert "holds only a part of a backup" in first.node().refused_start()
                with pytest.raises(StorageError, match="holds only a part of a backup"):
                    back_up(first, tmp_path / "refused")
        assert deaths > 4
        assert {path: path.read_bytes() for path in released.rglob("*") if path.is_file()} == before

        stub, answer = EXPECTED["stub"], {"ok": "late"}
        topics.write(first, "fulfilments", {"execution_id": stub, "result": answer})
        topics.write(first, "submissions", b"not JSON")
        restore_into(second, back_up(first, tmp_path / "backup"))
        (letter,) = topics.values(second, "dead-letters")
        assert (letter["topic"], letter["value"]) == (first.topic("submissions"), "not JSON")
        engine = Engine(second.node().start().url)
        assert engine.result(stub) == answer
        assert engine.result(EXPECTED["waiting"]) == {"ok": "42 late true true"}
        for run, was in EXPECTED["executions"].items():
            assert engine.events(run)[: len(was["events"])] == was["events"]


def test_only_a_new_app_is_restored_into(new_app, released, tmp_path, monkeypatch):
    used, begun, stale = new_app(), new_app(), new_app()
    reader = SourceReader(Connection(settings_of(used)), Source(used.topic("orders"), "a:b/c.d", "latest"), 0)
    topics.administer(used, lambda admin: admin.create_topics([NewTopic(used.topic("orders"), 1, 1)]))
    restore_into(used, released)
    start = SourceStarted(FORMAT, reader.group, {0: 0})
    asyncio.run(with_registry(used, tmp_path / "control", lambda registry: registry.start_source(start)))
    other = back_up(used, tmp_path / "other")
    with pytest.raises(StorageError, match="is not new: it holds another backup"):
        restore_into(used, other)

    with monkeypatch.context() as patches, pytest.raises(Killed):
        die_after_sends(patches, 1)
        restore_into(begun, released)
    with pytest.raises(StorageError, match="is not new: it holds a part of another backup"):
        restore_into(begun, other)

    topics.rewind(used, "orders", reader.group.replace(used.app_name, stale.app_name, 1))
    with pytest.raises(StorageError, match=r"is not new: its group .* has commits"):
        restore_into(stale, other)
    assert topics.read(stale, "control") == []
    asyncio.run(with_registry(stale, tmp_path / "stale", lambda registry: registry.start_source(start)))
    with pytest.raises(StorageError, match="is not new: its topics have records"):
        restore_into(stale, released)
    assert len(topics.read(stale, "control")) == 1


def test_a_backup_has_what_no_owner_has_copied_and_outlasts_a_trim(new_app, released, tmp_path, monkeypatch):
    app = App()
    tick = app.workflow("t:move/flow.tick", "export default () => 'tick'")
    app.table("cron", name="tick", ffqn=tick, schedule="@once")
    deployment, cuts = verify.load(app.write(tmp_path / "app"), Options()), []

    async def deploy(registry):
        await registry.activate(await registry.store(deployment, None))
        await registry.set_function_pause(None, paused=False)

    async def export_after_a_trim(log, control_end, ends, *others):
        cuts.append(ends)
        if len(cuts) == 1:
            inbox, storage = log.inbox(1), log.snapshots(1)
            end = await inbox.append(envelopes.encode(ClockCorrected())) + 1
            with closing(PartitionStore(tmp_path / "owner", inbox, 1, 2, keeps_outputs=True)) as store:
                await restoring.restore(store, storage)
                await exporting._fold_up_to(store, end)
                snapshot = await take(store, storage)
            await storage.trim_inbox(end - 1)
            await storage.remove_below(snapshot.first_position)
        await exporting.export(log, control_end, ends, *others)

    with new_app() as old, new_app(3) as new:
        restore_into(old, released)
        asyncio.run(with_registry(old, tmp_path / "control", deploy))
        monkeypatch.setattr(backing_up, "export", export_after_a_trim)
        restore_into(new, back_up(old, tmp_path / "backup"))
        assert len(cuts) == 2
        (path,) = tmp_path.glob("backup*")
        assert path.stat().st_mode & 0o777 == 0o700
        engine = Engine(new.node().start().url)
        (run,) = eventually(lambda: engine.get("/v1/executions", function=tick), "the cron to fire")
        assert "unpause the function" in engine.get(path_of(run["execution_id"], "timeline"))["summary"]
        assert all(map(engine.state, EXPECTED["executions"]))


def test_a_node_that_is_already_running_stops(new_app, tmp_path):
    cluster = new_app()

    async def meet_a_restore(registry):
        begun = {"type": "restore_begun", "format": FORMAT, "backup_digest": "", "partitions": 2}
        await asyncio.to_thread(topics.write, cluster, "control", begun)
        await asyncio.sleep(60)

    with pytest.raises(StorageError, match="holds only a part of a backup"):
        asyncio.run(with_registry(cluster, tmp_path / "control", meet_a_restore))


def test_an_app_that_does_not_exist_is_not_created_by_its_backup(new_app, tmp_path):
    cluster = new_app()
    with pytest.raises(StorageError, match=f"there is no app named {cluster.app_name}"):
        back_up(cluster, tmp_path / "backup")
    assert cluster.topic("inbox") not in topics.administer(cluster, lambda admin: admin.list_topics())
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("partition-0", Path.unlink, "its file partition-0 is missing"),
        ("control", lambda path: path.write_bytes(path.read_bytes()[:-1]), "its file control has changed"),
        ("backup.json", lambda path: path.write_text("{"), "its file backup.json cannot be read"),
        (
            "backup.json",
            lambda path: path.write_text(path.read_text().replace('"partitions":1', '"partitions":0')),
            "its file backup.json has changed",
        ),
        ("backup.json", Path.unlink, "neither a whole backup nor the data folder"),
        ("backup.json", lambda path: None, "has never had an active deployment"),
    ],
)
def test_a_bad_backup_is_refused_before_any_broker_is_asked(tmp_path, name, harm, message):
    writer = files.Writer(tmp_path)
    with writer.file(files.CONTROL) as frames:
        frames.add_record((0, 0, b'{"type": "format", "format": 2}'))
    writer.write_rows(0, [])
    writer.finish("app", 1, [])
    harm(tmp_path / name)
    with pytest.raises(StorageError, match=message):
        asyncio.run(restore(tmp_path, load_settings(None, {}), SECRET))


def test_what_an_interrupted_backup_has_left_is_refused(released, tmp_path):
    left = released.rename(tmp_path / "monday.x1.partial")
    with pytest.raises(StorageError, match="an interrupted backup"):
        asyncio.run(restore(left, load_settings(None, {}), SECRET))


def test_no_server_runs_on_a_clusters_backup(tmp_path):
    files.Writer(tmp_path).finish("app", 1, [])
    with pytest.raises(StorageError, match="tekhen server restore"), DataFolder(tmp_path).locked():
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["backup.json"]
