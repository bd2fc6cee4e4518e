"""`tekhen server backup`, and the commands of backup.md."""

import os
import shutil
from contextlib import closing

import pytest
from rocksdict import Options, Rdict

from tekhen.disk.rocks import Rocks
from tekhen.log.embedded import copying, recovery
from tests.cli.harness import Account, shell_blocks
from tests.harness import manual
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually
from tests.harness.workload import APP, ASK, CHAIN, DELEGATE, FAN_OUT, RetryingEngine, Workload
from tests.system.durability.test_snapshots import EAGER


@pytest.fixture
def account(tmp_path):
    with closing(Account(tmp_path)) as made:
        yield made


def write_log(data_dir, offsets):
    with closing(Rocks(data_dir / "log", is_truth=True)) as rocks:
        rocks.write((b"inbox-0\0" + offset.to_bytes(8), bytes(8) + b"record") for offset in offsets)


@pytest.mark.slow
def test_the_manuals_backup_under_load_restores_all_that_was_acknowledged(account, tmp_path):
    back_up, restore, unpause, *_ = shell_blocks(manual.page("backup.md"))
    with Server(tmp_path / "live", "-d", APP.write(tmp_path / "app"), env=EAGER) as server:
        with Workload([server.start().url], seed=1) as load:
            load.wait_for_progress(20)
            live = RetryingEngine([server.url])
            eventually(lambda: live.get("/v1/streams/inbox")["partitions"][0]["first"], "a trim")
            acknowledged = list(load.jobs)
            account.shell(back_up, env={"TEKHEN_DATA_DIR": str(server.data_dir)})
            load.wait_for_progress()
        later = RetryingEngine([server.url]).submit(CHAIN, 1)
        server.kill()
    backup = tmp_path / "backups" / "monday"
    assert list(backup.parent.iterdir()) == [backup]
    assert backup.stat().st_mode & 0o777 == 0o700
    assert (backup / "callback.key").read_bytes() == (server.data_dir / "callback.key").read_bytes()
    shutil.rmtree(server.data_dir)

    restored = account.start("-c", f"exec {restore}", program="bash", env={"OBELISK_API_TOKEN": TOKEN})
    restored.expect("All functions are paused, because this is a restored backup")
    url = restored.expect(r"is ready at (\S+)")[1]
    engine = RetryingEngine([url])
    waiting = engine.submit(CHAIN, 1)
    assert "unpause the function" in engine.get(f"/v1/executions/{waiting}/timeline")["summary"]
    assert engine.event_names(waiting) == ["created"]
    account.shell(unpause, env={"OBELISK_API_URL": url, "OBELISK_API_TOKEN": TOKEN})
    assert "ok" in engine.result(waiting)
    assert {job.ffqn for job in acknowledged} == {ASK, CHAIN, DELEGATE, FAN_OUT}
    for job in acknowledged:
        if job.ffqn == ASK:
            assert engine.answer(job.stub_id, ok=job.result["ok"] - job.n).status == 200
        assert engine.result(job.id) == job.result
    assert engine.state(later) is None


@pytest.mark.parametrize("flushes", [1, 3])
def test_a_flush_while_the_log_is_being_opened_loses_nothing(tmp_path, monkeypatch, flushes):
    with closing(Rdict(str(tmp_path / "log"), Options(raw_mode=True))) as writer:
        pending = list(range(flushes))

        def open_after_a_flush(folder, acknowledged):
            if pending:
                writer[b"inbox-0\0" + pending.pop(0).to_bytes(8)] = bytes(8) + b"record"
                writer.flush()
            return recovery.open_to_read(folder, acknowledged)

        monkeypatch.setattr(copying, "open_to_read", open_after_a_flush)
        assert copying.copy_log(tmp_path / "log", tmp_path / "copy") == flushes


def test_the_original_is_left_untouched(account, tmp_path):
    write_log(tmp_path / "data", range(3))
    for path in (tmp_path / "data").rglob("*"):
        os.utime(path, (0, 0))
    assert "Copied 3 records" in account.run("server", "backup", "copy", "--data-dir", "data").stdout
    assert {path.stat().st_mtime for path in (tmp_path / "data").rglob("*")} == {0}


@pytest.mark.parametrize(
    ("offsets", "target", "message"),
    [
        (None, "copy", "data holds no embedded log"),
        ([0, 1], "data", "data already exists"),
        ([0, 1, 3], "copy", "data/log is damaged: offset 2 of inbox-0 is missing"),
    ],
)
def test_a_refused_backup_leaves_nothing(account, tmp_path, offsets, target, message):
    if offsets:
        write_log(tmp_path / "data", offsets)
    before = set(tmp_path.rglob("*"))
    assert message in account.run("server", "backup", target, "--data-dir", "data", code=1).stderr
    assert set(tmp_path.rglob("*")) == before
