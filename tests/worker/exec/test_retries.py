"""Which endings of an attempt are retried, on a real server."""

import socket

import pytest

from tests.harness.app import App
from tests.harness.engine import Engine, failure_of
from tests.harness.server import Server

VARIANT = "result<string, variant { busy, permanent-no(string), execution-failed }>"
RETRIES = {"max_retries": 2, "retry_exp_backoff": {"milliseconds": 1}}
EVAL, FETCH = "test:retries/sh.eval", "test:retries/js.fetch"


@pytest.fixture(scope="module")
def closed_url():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unlistening.getsockname()[1]}"


@pytest.fixture(scope="module")
def engine(tmp_path_factory, closed_url):
    app, folder = App(), tmp_path_factory.mktemp("retries")
    app.table(
        "activity_exec",
        ffqn=EVAL,
        content='#!/bin/sh\neval "eval $1"',
        params=[{"name": "code", "type": "string"}],
        return_type=VARIANT,
        **RETRIES,
    )
    source = f"export default () => fetch('{closed_url}')"
    allowed = [{"pattern": closed_url, "methods": "*"}]
    app.activity(FETCH, source, returns=VARIANT, allowed_host=allowed, **RETRIES)
    with Server(folder, env={"OBELISK__ALLOW_EXEC_ACTIVITIES": "true"}) as server:
        yield Engine(server.start("-d", app.write(folder / "app")).url)


def attempts(engine, ffqn, *params):
    run = engine.submit(ffqn, *params)
    reason = failure_of(engine.result(run))["reason"]
    return engine.event_names(run).count("temporarily_failed") + 1, reason


@pytest.mark.parametrize(
    ("code", "count", "cause"),
    [
        ("exit 4", 3, "exited with 4, and its stdout is empty"),
        ("kill -9 $$", 3, "signal 9"),
        ("echo Traceback; exit 1", 3, "is not JSON"),
        ("echo 7; exit 1", 3, "does not fit"),
        ("""echo '{"permanent_no": 7}'; exit 1""", 1, "does not fit"),
        ("exit 0", 1, "exited with 0, and its stdout is empty"),
    ],
)
def test_a_script_that_fails_without_a_valid_err(engine, code, count, cause):
    made, reason = attempts(engine, EVAL, code)
    assert made == count
    assert cause in reason


def test_a_refused_connection_is_retried_although_it_is_no_case_of_the_err(engine):
    made, reason = attempts(engine, FETCH)
    assert made == 3
    assert "fetch failed" in reason
