"""A restore's temporary folder holds users' data."""

import signal
import socket
import tempfile

import pytest

from tekhen.disk.files import scratch_folder
from tests.formats.test_formats import unpack
from tests.harness.cluster import SECRET
from tests.harness.waiting import PATIENCE_S


@pytest.mark.slow
def test_the_next_restore_removes_what_a_killed_one_has_left_and_sigterm_leaves_nothing(account, tmp_path):
    unpack(tmp_path / "released")
    (log,) = (tmp_path / "released").rglob("log")
    (tmp := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp), "TEKHEN_CLUSTER_SECRET": SECRET, "OBELISK_APP_NAME": "moved"}
    for number, left in ((signal.SIGKILL, 1), (signal.SIGTERM, 0)):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            silent.settimeout(PATIENCE_S)
            kafka = f"127.0.0.1:{silent.getsockname()[1]}"
            command = account.start("server", "restore", log.parent, "--kafka", kafka, env=env)
            with silent.accept()[0]:
                command.stop(number)
        assert len([*tmp.glob("tekhen-restore-*/backup")]) == left
        assert "Traceback" not in command.output


def test_a_folder_that_is_in_use_or_a_link_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "elsewhere" / "kept").mkdir(parents=True)
    (tmp_path / "scratch-link").symlink_to(tmp_path / "elsewhere")
    with scratch_folder("scratch-") as first:
        (first / "kept").touch()
        with scratch_folder("scratch-"):
            assert (first / "kept").exists()
    assert not first.exists()
    assert (tmp_path / "scratch-link" / "kept").exists()
