"""Each mode asserts the same values, so they hold live, on replay and through Kafka."""

import json
import shutil

import pytest

from tests.harness.engine import Engine, failure_of, path_of
from tests.harness.server import Server
from tests.harness.state import differing_keys, dump_state
from tests.system.behaviour import awkward_app as app

APP = app.APP
PLAIN = {"text": "", "big": 0, "low": 0, "real": 0}
WIDE = {"big": 2**64 - 1, "low": -(2**63)}
ACCEPTED = {
    "nul": {"text": "a\0b\u2028\U0010ffff"},
    "proto-text": {"text": "__proto__"},
    "minus-zero": {},
    "wide": WIDE | {"real": 2.0**63},
}
REFUSED = {
    "surrogate": "lone surrogate",
    "surrogate-key": "lone surrogate",
    "proto-key": 'unknown field "__proto__"',
    "too-wide": "outside 0 to 18446744073709551615",
    "vast-integer": "a number is too large",
    "nan": ".real, got NaN",
    "cycle": "circular structure",
    "cyclic-to-json": "Maximum call stack size exceeded",
    "throwing-to-json": "no\0\ufffd",
    "deep": "got an array",
    "enormous": "1048576 bytes",
}
ERRS = {"nul": "a\0b", "surrogate": "a\ufffdb", "throwing-stack": "x"}
UNWRITABLE_ERRS = {
    "enormous": "larger than the limit of 1048576 bytes",
    "throwing-message": "cannot be written as JSON",
    "symbol": "cannot be written as JSON",
    "cycle": "circular structure",
    "to-json-throws-itself": "[unprintable]",
    "revoked-proxy": "has been revoked",
}
METADATA = {"__proto__": "a\0b", "\0": "\x1b[2J\u2028", "": ""}


def as_shown(fields):
    """As `show` in the app writes them: a BigInt ends in n."""
    return {
        key: f"{value}n" if type(value) is int and abs(value) > 2**53 else value
        for key, value in (PLAIN | fields).items()
    }


def read_shown(text):
    return json.loads(text, parse_int=float)


def check_views(engine, run):
    """Every view answers, and no text form passes a control character on."""
    paths = [path_of(run, view) for view in ("status", "events", "responses", "events-and-responses", "logs")]
    for path in [*paths, "/v1/executions"]:
        query = {} if path.endswith(("status", "events-and-responses")) else {"length": 200}
        engine.get(path, **query)
        reply = engine.request("GET", path, headers={"Accept": "text/plain"}, **query)
        assert reply.status == 200, (path, reply)
        assert not {"\0", "\x1b", "\u2028"} & set(reply.text), path


def submit_raw(engine, ffqn, params, rest=""):
    body = f'{{"ffqn": "{ffqn}", "params": {params}{rest}}}'
    return engine.request("POST", "/v1/executions", body.encode())


def test_values_that_fit_arrive_exactly_on_every_path(engine):
    for name, fields in ACCEPTED.items():
        run = engine.submit(app.PASS_ON, name)
        assert list(map(read_shown, engine.result(run)["ok"])) == [as_shown(fields)] * 4, name
        assert engine.run(app.GIVERS[1], name) == {"ok": PLAIN | fields}
        check_views(engine, run)
        assert engine.request("PUT", path_of(run, "replay")).status == 200


def test_values_that_do_not_fit_are_refused_with_the_cause(engine):
    runs = {name: engine.submit(app.PASS_ON, name) for name in REFUSED}
    for name, run in runs.items():
        *passed, given = engine.result(run)["ok"]
        assert all(each.startswith("refused: ") and REFUSED[name] in each for each in passed), passed
        assert given.startswith("refused: child execution")
        assert REFUSED[name] in failure_of(engine.run(app.GIVERS[1], name))["reason"]
        check_views(engine, run)


@pytest.mark.parametrize("thrower", app.THROWERS)
def test_anything_can_be_thrown(engine, thrower):
    runs = {name: engine.submit(thrower, name) for name in ERRS | UNWRITABLE_ERRS}
    assert {name: engine.result(runs[name])["err"] for name in ERRS} == ERRS
    for name, cause in UNWRITABLE_ERRS.items():
        assert cause in failure_of(engine.result(runs[name]))["reason"]
    check_views(engine, runs["nul"])


@pytest.mark.parametrize("logger", app.LOGGERS)
def test_anything_can_be_logged(engine, logger):
    run = engine.submit(logger)
    assert engine.result(run) == {"ok": None}
    lines = [message for _, message in engine.logs(run)]
    assert (len(lines), max(map(len, lines))) == (27, 16_384)
    assert lines[-1] == "a\0b\ufffd 0 18446744073709551616"
    check_views(engine, run)


def test_awkward_names_are_refused_catchably(engine):
    seen = engine.run(app.NAMES)["ok"]
    assert [each[:9] for each in seen] == ["refused: "] * 35


def test_distant_times_are_kept_up_to_the_year_9999(engine):
    run = engine.submit(app.TIMES)
    too_late = "refused: a time must not be later than the year 9999"
    invalid = "refused: a time must not be an invalid Date"
    assert engine.result(run) == {"ok": ["true"] * 5 + [too_late] * 4 + [invalid, "1970-01-01T00:00:00.000Z"]}
    scheduled = [step["execution_id"] for step in engine.steps(run) if step["type"] == "schedule"]
    times = [engine.status(each)["first_scheduled_at"] for each in scheduled]
    assert (times[0], times[3]) == ("1970-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.999000Z")
    for each in (run, scheduled[0], scheduled[3]):
        check_views(engine, each)


def test_distant_times_over_rest(engine):
    def schedule(when):
        body = {"ffqn": "t:odd-obelisk-schedule/act.give-schedule", "params": [when, "nul"]}
        return engine.request("POST", "/v1/executions", body)

    for seconds, shown in ((0, "1970-01-01T00:00:00"), (253_402_300_799, "9999-12-31T23:59:59")):
        run = schedule({"at": {"seconds": seconds, "nanoseconds": 0}}).json["ok"]
        assert engine.status(run)["first_scheduled_at"] == f"{shown}.000000Z"
        check_views(engine, run)
    for seconds in (-1, 253_402_300_800, 2**64, 1e300):
        assert schedule({"at": {"seconds": seconds, "nanoseconds": 0}}).status == 400
    assert schedule({"in": {"days": 2**64}}).status == 400
    for cursor in (
        "0001-01-01T00:00:00+23:59",
        "1969-12-31T23:59:59Z",
        "9999-12-31T23:59:59.999999999-23:59",
    ):
        for direction in ("older", "newer"):
            listed = engine.get("/v1/executions", cursor=cursor, direction=direction)
            assert bool(listed) == (cursor.startswith("9") == (direction == "older"))


def test_parameters_stub_answers_and_metadata_over_rest(engine):
    for fields in ACCEPTED.values():
        run = engine.submit(app.SHOWS[1], PLAIN | fields, metadata=METADATA)
        assert read_shown(engine.result(run)["ok"]) == as_shown(fields)
        assert engine.events(run)[0]["event"]["created"]["metadata"] == METADATA
        waiting = engine.submit(app.AWAIT_ANSWER)
        assert engine.answer(f"{waiting}.o:1-ask_1", ok=PLAIN | fields).status == 200
        assert read_shown(engine.result(waiting)["ok"]) == as_shown(fields)
    check_views(engine, run)
    assert read_shown(engine.run(app.SHOWS[0], PLAIN | {"real": -0.0})["ok"])["real"] == 0


def test_lone_surrogates_over_rest_are_refused_by_name(engine):
    waiting = engine.submit(app.AWAIT_ANSWER)
    replies = [
        submit_raw(engine, app.GIVERS[0], r'["\ud800"]'),
        submit_raw(engine, app.GIVERS[0], r'["\udc00 and more"]'),
        submit_raw(engine, r"t:odd/act.\ud800", "[]"),
        submit_raw(engine, app.GIVERS[0], '["nul"]', r', "metadata": {"\ud800\u0041": ""}'),
        engine.answer(f"{waiting}.o:1-ask_1", err="\ud800"),
    ]
    assert [(reply.status, "lone surrogate" in reply.text) for reply in replies] == [(400, True)] * 5, replies
    assert engine.state(waiting) == "blocked_by_join_set"


@pytest.mark.slow
def test_a_refold_gives_the_same_state(tmp_path):
    with Server(tmp_path, "-d", APP.write(tmp_path / "app")) as server:
        engine = Engine(server.start().url)
        runs = [engine.submit(app.PASS_ON, name, metadata=METADATA) for name in ACCEPTED | REFUSED]
        runs += [engine.submit(thrower, name) for thrower in app.THROWERS for name in ERRS | UNWRITABLE_ERRS]
        runs += map(engine.submit, [*app.LOGGERS, app.NAMES, app.TIMES])
        for run in runs:
            engine.result(run)
        for each in engine.get("/v1/executions", length=1000):  # what they have scheduled
            if each["first_scheduled_at"] < "3":
                engine.result(each["execution_id"])
        server.stop()
        live = dump_state(server.data_dir)
        shutil.rmtree(server.data_dir / "state")
        server.start().stop()
        assert differing_keys(live, dump_state(server.data_dir)) == []
