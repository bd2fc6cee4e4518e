"""A server that cannot have its folder, port, disk space or log says so, and damages nothing."""

import os
import resource
import shutil
import socket
import subprocess
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.harness.app import App
from tests.harness.server import Server
from tests.harness.state import dump_state
from tests.harness.waiting import PATIENCE_S

APP = App()
ECHO = APP.activity("t:disk/work.echo", "export default (text) => text", {"text": "string"})


@pytest.fixture
def manifest(tmp_path):
    return APP.write(tmp_path / "app")


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


@pytest.mark.slow
def test_a_second_server_on_the_same_folder_is_refused(server, engine, manifest, tmp_path):
    server.start("-d", manifest)
    run = engine.submit(ECHO, "before")
    with Server(tmp_path / "second") as second:
        second.data_dir = server.data_dir
        for arguments in ([], ["--clean-sqlite-directory"]):
            output = second.refused_start(*arguments)
            assert f"(process {server.process.pid}) is using the data folder {server.data_dir}" in output
    assert engine.run(ECHO, "after") == {"ok": "after"}
    server.stop()
    server.start()
    assert engine.result(run) == {"ok": "before"}


@pytest.mark.slow
def test_a_port_in_use_is_refused_before_storage_is_touched(server, engine, manifest):
    server.start("-d", manifest)
    run = engine.submit(ECHO, "kept")
    server.stop()
    before = files_of(server.data_dir)
    address = server.env["OBELISK__API__LISTENING_ADDR"]
    with socket.create_server(("127.0.0.1", int(address.partition(":")[2]))):
        assert f"cannot listen on {address}: address already in use" in server.refused_start()
    assert files_of(server.data_dir) == before
    server.start()
    assert engine.result(run) == {"ok": "kept"}


def submit_until_the_server_gives_up(server, engine):
    """The acknowledged submissions."""
    texts = {}
    with suppress(OSError, HTTPException):
        for _ in range(2000):
            text = os.urandom(10_000).hex()
            reply = engine.request("POST", "/v1/executions", {"ffqn": ECHO, "params": [text]})
            assert reply.status in (201, 503), reply
            if reply.status == 201:
                texts[reply.json["ok"]] = text
    assert server.process.wait(PATIENCE_S) == 1, server.output
    assert "is full" in server.output
    assert "Traceback" not in server.output, server.output
    assert texts
    return texts


def check_recovery(server, engine, texts):
    server.start()
    for run, text in texts.items():
        assert engine.result(run) == {"ok": text}
    assert engine.run(ECHO, "more") == {"ok": "more"}
    server.stop()


def limit_file_size(server, size_bytes):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_files_that_cannot_grow(server, engine, manifest):
    server.start("-d", manifest)
    limit_file_size(server, 1 << 20)
    texts = submit_until_the_server_gives_up(server, engine)

    limit_file_size(server.launch(), 2000)  # Python is still loading, long before any write.
    assert server.process.wait(PATIENCE_S) == 1
    assert "is full" in server.output
    assert "Traceback" not in server.output, server.output
    check_recovery(server, engine, texts)


@pytest.fixture
def small_disk(server):
    server.data_dir.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", server.data_dir]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    yield server.data_dir
    subprocess.run(["umount", "--lazy", server.data_dir], check=True)


def fill(path, leaving_bytes):
    with path.open("ab") as filler:
        filler.write(bytes(shutil.disk_usage(path.parent).free - leaving_bytes))


@pytest.mark.slow
def test_a_full_disk(server, engine, manifest, small_disk):
    filler = small_disk / "filler"
    fill(filler, leaving_bytes=0)
    assert "is full" in server.refused_start("-d", manifest)
    filler.unlink()

    server.start("-d", manifest)
    fill(filler, leaving_bytes=2 << 20)
    texts = submit_until_the_server_gives_up(server, engine)
    fill(filler, leaving_bytes=0)
    assert "is full" in server.refused_start()
    filler.unlink()
    check_recovery(server, engine, texts)


@pytest.mark.slow
def test_a_log_that_does_not_fit_the_state_stops_the_server(server, engine, manifest, tmp_path):
    log, state = server.data_dir / "log", server.data_dir / "state"
    server.start("-d", manifest)
    early = engine.submit(ECHO, "early")
    server.stop()
    older = shutil.copytree(log, tmp_path / "older")
    server.start()
    late = engine.submit(ECHO, "late")
    engine.result(late)
    server.stop()
    right = shutil.move(log, tmp_path / "right")
    newer_state = shutil.move(state, tmp_path / "newer-state")

    # The older copy goes its own way, and grows past the offset of the newer state.
    shutil.copytree(older, log)
    server.start()
    for _ in range(5):
        engine.run(ECHO, "elsewhere")
    server.stop()
    diverged = shutil.move(log, tmp_path / "diverged")
    shutil.rmtree(state)
    shutil.move(newer_state, state)
    before = dump_state(server.data_dir)

    for wrong, cause in [
        (older, "it ends before"),
        (diverged, "it has another record"),
        (None, "it ends before"),
    ]:
        if wrong:
            shutil.copytree(wrong, log)
        output = server.refused_start()
        assert "is not the log that" in output
        assert cause in output
        shutil.rmtree(log)
    assert dump_state(server.data_dir) == before

    shutil.move(right, log)
    server.start()
    assert [engine.result(early), engine.result(late)] == [{"ok": "early"}, {"ok": "late"}]
