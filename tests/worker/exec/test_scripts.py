"""Exec activities on a real server."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

from tests.deployment.test_reference_pages import blocks
from tests.harness.app import App
from tests.harness.cluster import Cluster
from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.server import TOKEN, Server
from tests.harness.waiting import eventually

SECRET = "hush-0123456789-hush"
OPEN_GATE = {"OBELISK__ALLOW_EXEC_ACTIVITIES": "true"}
ENV = OPEN_GATE | {
    "KEY": SECRET,
    "OBELISK__LIMITS__ACTIVITIES__PROCESS__COUNT": "2",
    "OBELISK__LIMITS__ACTIVITIES__V8__COUNT": "1",
}
APP = App()


def script(name, source, params=None, returns="result<string, string>", shebang="#!/bin/sh\n", **keys):
    listed = [{"name": each, "type": type_} for each, type_ in (params or {}).items()]
    keys = {"max_retries": 0, "env_vars": ["PATH"], "params": listed, "return_type": returns, **keys}
    APP.table("activity_exec", ffqn=f"test:exec/sh.{name}", content=shebang + dedent(source), **keys)
    return f"test:exec/sh.{name}"


def python(name, source, **keys):
    return script(
        name, "import json, os, sys, time\n" + dedent(source), shebang=f"#!{sys.executable}\n", **keys
    )


EVAL = script("eval", 'eval "eval $1"', {"code": "string"}, max_output_bytes=100)
UNTYPED = script("untyped", 'eval "eval $1"', {"code": "string"}, "result", max_retries=1)
ARGUMENTS = script(
    "arguments", 'echo "[$2,$1]"', {"a": "u64", "b": "list<string>"}, "result<tuple<list<string>, u64>>"
)
ENVIRONMENT = script("environment", "/usr/bin/env >/dev/stderr", returns="result", env_vars=["K=v"])
STDIN = python(
    "stdin",
    """
    given = json.load(sys.stdin)
    print([len(given["params"][0]), len(given["secrets"]["KEY"]), len(sys.argv)])
    """,
    params={"text": "string"},
    returns="result<list<u32>>",
    params_via_stdin=True,
    secrets={"env_vars": [{"name": "KEY", "value": "${KEY}!"}]},
)
LEAKS = python(
    "leaks",
    """
    key = json.load(sys.stdin)["secrets"]["KEY"]
    for half in (key[:9], key[9:]):
        os.write(2, half.encode())
        time.sleep(0.05)
    print(json.dumps({"x" * 30 + key: 1} if sys.argv[1] == "true" else key))
    """,
    params={"misfit": "bool"},
    secrets=["KEY"],
)
QUIET = script(
    "quiet",
    "echo out; printf 'a\\033b' >&2",
    returns="result",
    forward_stdout="none",
    forward_stderr="stdout",
)
NO_SHEBANG = script("no-shebang", "true", shebang="")
WINDOWS = script("windows", "echo '\"fine\"'\r\n", shebang="\ufeff#!/bin/sh\r\n")
# It names itself, a child, and a grandchild that has left the session.
FAMILY = """
    import subprocess
    child = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True)
    os.write(2, f"{os.getpid()} {child.pid} {int(daemon)} {sys.argv[0]}".encode())
    time.sleep(int(sys.argv[1]))
"""
LINGERS = python("lingers", FAMILY, params={"seconds": "u32"}, returns="result")
EXPIRES = script(
    "expires", "sleep 600 & printf '%s' \"$$ $! $0\" >&2; wait", exec={"lock_expiry": {"seconds": 2}}
)
JS = APP.activity("test:exec/js.hello", "export default () => 'hello'")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return APP.write(tmp_path_factory.mktemp("app"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, manifest):
    with Server(tmp_path_factory.mktemp("server"), env=ENV) as server:
        yield server.start("-d", manifest)


@pytest.fixture
def engine(server):
    return Engine(server.url)


def output(engine, run, stream):
    logs = engine.get(path_of(run, "logs"), length=200, stream_type=stream, show_logs=False)
    return b"".join(base64.b64decode(log["payload"]) for log in logs)


def finished(engine, ffqn, *params):
    run = engine.submit(ffqn, *params)
    return run, engine.result(run)


def traces(engine, run):
    """The processes and the file that the script has named."""
    *pids, path = eventually(lambda: output(engine, run, "stderr"), "the script to start").decode().split()
    return lambda: [pid for pid in pids if psutil.pid_exists(int(pid))] + [path] * Path(path).parent.exists()


def test_parameters_arrive_as_json(engine):
    assert engine.run(ARGUMENTS, 2**64 - 1, ["é $x", ""]) == {"ok": [["é $x", ""], 2**64 - 1]}
    assert engine.run(STDIN, "x" * 500_000) == {"ok": [500_000, len(SECRET) + 1, 1]}
    assert "params_via_stdin" in failure_of(engine.run(EVAL, "#" * 500_000))["reason"]


def test_the_environment_holds_only_what_is_listed_and_the_attempts_facts(engine):
    run, _ = finished(engine, ENVIRONMENT)
    variables = dict(line.partition("=")[::2] for line in output(engine, run, "stderr").decode().splitlines())
    facts = [variables.pop(f"TEKHEN_{name}") for name in ("EXECUTION_ID", "ATTEMPT", "STEP_KEY")]
    assert facts == [run, "1", hashlib.sha256(f"{run} 0".encode()).hexdigest()[:32]]
    assert variables.keys() - {"PWD", "SHLVL", "_"} == {"K"}


def test_the_exit_code_selects_the_arm(engine):
    assert engine.run(WINDOWS) == {"ok": "fine"}
    assert engine.run(EVAL, "echo '\"no\"'; exit 3") == {"err": "no"}
    run, result = finished(engine, UNTYPED, "echo not json; kill -9 0")
    assert (result, engine.event_names(run).count("locked")) == ({"err": None}, 2)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("exit 4", "exited with 4, and its stdout is empty"),
        ("echo hello", "is not JSON"),
        ("echo 1", "does not fit string"),
        ("yes | head -c 101", "longer than max_output_bytes (100)"),
    ],
)
def test_unusable_output_fails_the_execution(engine, code, cause):
    failure = failure_of(engine.run(EVAL, code))
    assert failure["kind"] == "uncategorized"
    assert cause in failure["reason"]


def test_a_script_without_a_shebang(engine, server):
    assert "#!/bin/sh" in failure_of(engine.run(NO_SHEBANG))["reason"]
    assert "does not start with #!" in server.output


def test_streams_are_kept_apart_and_bounded(engine):
    run, result = finished(engine, UNTYPED, "head -c 5000000 /dev/zero; printf '\\377' >&2")
    assert (result, output(engine, run, "stderr")) == ({"ok": None}, b"\xff")
    assert 1_000_000 < len(output(engine, run, "stdout")) <= 1 << 20
    assert engine.logs(run, show_streams=False) == [("warn", "the rest of this attempt's stdout is left out")]


def test_streams_can_go_to_the_server_or_nowhere(engine, server):
    run, _ = finished(engine, QUIET)
    assert engine.logs(run) == []
    assert f"{run} stderr: a\\x1bb\n" in server.output


@pytest.mark.parametrize("misfit", [False, True])
def test_no_secret_is_kept(engine, server, misfit):
    run, result = finished(engine, LEAKS, misfit)
    assert ("ok" in result) != misfit
    streams = [output(engine, run, stream).decode() for stream in ("stdout", "stderr")]
    assert all(streams)
    assert "hush" not in json.dumps([streams, engine.events(run), server.output])


def test_secrets_leave_the_servers_environment(server):
    environ = psutil.Process(server.process.pid).environ()
    # Any variable may be a secret of the next deployment.
    assert not {SECRET, TOKEN, server.env["HOME"]} & set(environ.values())


def test_nothing_outlives_an_exit_or_the_time_limit(engine):
    expiring = engine.submit(EXPIRES)
    run, result = finished(engine, LINGERS, 0)
    assert (result, traces(engine, run)()) == ({"ok": None}, [])
    assert failure_of(engine.result(expiring))["kind"] == "timed_out"
    assert traces(engine, expiring)() == []


def test_scripts_have_slots_of_their_own_which_cancelling_frees(engine):
    runs = [engine.submit(LINGERS, 600) for _ in range(2)]
    left = [traces(engine, run) for run in runs]
    waiting = engine.submit(WINDOWS)
    assert engine.run(JS) == {"ok": "hello"}
    assert (engine.state(waiting), len(left[0]())) == ("pending_at", 4)
    for run, remains in zip(runs, left, strict=True):
        engine.cancel(run)
        assert (failure_of(engine.result(run))["kind"], remains()) == ("cancelled", [])
    assert engine.result(waiting) == {"ok": "fine"}


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_nothing_outlives_the_server(tmp_path, manifest, end):
    with Server(tmp_path, env=ENV) as server:
        engine = Engine(server.start("-d", manifest).url)
        remains = traces(engine, engine.submit(LINGERS, 600))
        end(server)
        eventually(lambda: not remains(), "every process to end")


def test_on_kafka_only_a_worker_that_allows_a_script_runs_it(tmp_path, manifest, broker):
    with Cluster(tmp_path, broker.address, env={"KEY": SECRET}) as cluster:
        front, worker = cluster.node("gateway,processor"), cluster.node("worker")
        front.env = front.env | OPEN_GATE
        worker.start()
        engine = Engine(front.start("-d", manifest).url)
        refused = engine.submit(EVAL, "echo '\"ran\"'")
        assert engine.run(JS) == {"ok": "hello"}
        assert "would run outside the sandbox" in worker.output
        worker.stop()
        assert engine.event_names(refused) == ["created"]
        worker.env = worker.env | OPEN_GATE
        worker.start()
        run = engine.submit(EVAL, "echo '\"ran\"'")
        assert engine.result(run) == {"ok": "ran"}
        assert output(engine, run, "stdout") == b'"ran"\n'


def test_the_exec_page(tmp_path):
    (tmp_path / "deployment.toml").write_text(*blocks("exec.md", "toml"))
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    (commands,) = blocks("exec.md", "sh")
    done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, "OPEN" in done.stdout) == (0, True), done.stderr
