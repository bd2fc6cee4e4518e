"""Runs start on the old version, the new one is checked and deployed, and each test wakes its own run."""

import json

import pytest

from tests.harness.engine import failure_of, path_of
from tests.harness.waiting import eventually
from tests.system.upgrades.site import Site
from tests.system.upgrades.versions import app_in, flow

AUTO = {"type": "success", "reason": {"type": "auto"}}
# The stub that each run waits on.
WAITING = {
    **dict.fromkeys(["same", "fits", "returns-early", "throws", "mistypes", "resigned"], "o:1-reply_1"),
    **dict.fromkeys(["twice", "probes", "pinned", "manual", "removed"], "o:1-reply_1"),
    **dict.fromkeys(["diverges", "reshaped", "by-name", "manual-diverges"], "o:2-reply_1"),
    "parent": "o:1-fits_1.o:1-reply_1",
    "closes": "g:1_1.o:1-reply_1",
    "asks": "o:1-rate_1",
}


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def site(request, tmp_path_factory):
    brokers = request.getfixturevalue("broker").address if request.param == "kafka" else None
    with Site(tmp_path_factory.mktemp("site"), brokers, ["gateway", "processor,worker"]) as site:
        site.old, site.new = site.write(app_in("old")), site.write(app_in("new"))
        site.start(site.old)
        engine = site.engine
        site.runs = {name: engine.submit(flow(name)) for name in [*WAITING, "buggy"]}
        site.stubs = {name: engine.wait_for(f"{site.runs[name]}.{stub}") for name, stub in WAITING.items()}
        site.runs["rates"] = engine.submit(flow("rates"), site.stubs["asks"])
        site.stubs["rates"] = engine.wait_for(f"{site.runs['rates']}.o:1-reply_1")
        site.runs["unstarted"] = engine.submit(flow("unstarted"), paused=True)
        site.runs["stepped"] = engine.submit(flow("stepped"), paused=True)
        engine.result(site.runs["buggy"])

        histories = [engine.events(run) for run in site.runs.values()]
        site.report = site.user.json("deployment", "check", site.new, code=1)
        assert [engine.events(run) for run in site.runs.values()] == histories
        site.deploy(site.new)
        yield site


def wake(site, name):
    assert site.engine.answer(site.stubs[name], ok="go").status == 200
    return site.engine.result(site.runs[name])


def forecast_for(site, name):
    """The counts that are not zero, and the findings."""
    (row,) = [row for row in site.report["functions"] if row["ffqn"] == flow(name)]
    return {fate: row[fate] for fate in site.report["totals"] if row[fate]}, row["findings"]


def put(site, run, action, body=None):
    return site.engine.request("PUT", path_of(run, action), body)


@pytest.mark.slow
def test_code_that_fits_takes_over_and_each_line_is_logged_once(site):
    run = site.runs["fits"]
    assert site.upgrades(run) == []
    assert wake(site, "fits") == {"ok": "new"}
    assert site.upgrades(run) == [AUTO]
    assert site.engine.status(run)["deployment_id"] == site.engine.get("/v1/deployment-id")
    assert site.engine.logs(run) == [("info", "old before"), ("info", "new after")]
    assert forecast_for(site, "fits") == ({"upgrade": 2}, [])  # One is a child.


@pytest.mark.parametrize(
    ("name", "result", "fates", "upgrades"),
    [
        ("parent", "new parent, new child", {"upgrade": 1}, [AUTO]),
        ("closes", "new", {"upgrade": 1}, [AUTO]),
        ("same", "same", {"unchanged": 2}, []),
        ("removed", "old only", {"stay": 1}, []),
        ("pinned", "old", {"stay": 1}, []),
    ],
)
def test_changes_that_are_no_divergence(site, name, result, fates, upgrades):
    assert wake(site, name) == {"ok": result}
    assert site.upgrades(site.runs[name]) == upgrades
    assert forecast_for(site, name) == (fates, [])


@pytest.mark.parametrize(
    ("name", "result", "cause", "line"),
    [
        ("returns-early", "old", "but the code ended", 2),
        ("throws", "old", "ended: it threw TypeError", 4),
        ("probes", "old refused", "asked for child_request o:1-added_1", 3),
        ("reshaped", "old 8", "work.shape has changed from func() -> result<u32, string> to", None),
        ("resigned", "old", "flow.resigned has changed from func()", None),
        ("rates", "old", "person.rate has changed", None),
    ],
)
def test_a_run_that_does_not_fit_finishes_on_its_old_code(site, name, result, cause, line):
    assert wake(site, name) == {"ok": result}
    (outcome,) = site.upgrades(site.runs[name])
    fates, (finding,) = forecast_for(site, name)
    assert (fates, finding["line"], outcome["type"]) == ({"stay": 1}, line, "failed")
    assert cause in finding["message"]
    assert finding["message"] in outcome["reason"]


def test_code_that_fails_just_after_the_history_is_not_moved_to(site):
    assert wake(site, "mistypes") == {"ok": "old"}
    assert "the returned value does not fit" in site.upgrades(site.runs["mistypes"])[0]["reason"]


def test_a_divergence_is_placed_and_its_code_is_tried_only_once(site):
    run = site.runs["diverges"]
    (finding,) = forecast_for(site, "diverges")[1]
    assert finding["recorded"] == 'child_request o:1-echo_1 t:up/work.echo ["old"]'
    assert finding["asked"] == 'asked for child_request o:1-echo_1 t:up/work.echo ["new"]'
    assert (finding["step"], finding["file"], finding["line"]) == (3, "flow.diverges.js", 3)
    assert finding["examples"] == [run]

    failed = site.user.run("execution", "replay", run, code=1).stdout
    assert failed.startswith("outcome: replay_failed\nerror: At version 3,")
    for stub in ("o:2-reply_1", "o:3-reply_1"):
        site.engine.answer(f"{run}.{stub}", ok="go")
    assert site.engine.result(run) == {"ok": "old"}
    assert [outcome["type"] for outcome in site.upgrades(run)] == ["failed"]
    assert site.engine.logs(run) == [("info", "old")]


def test_the_check_warns_of_a_run_that_would_fail(site):
    assert forecast_for(site, "by-name")[0] == {"fail": 1}
    assert failure_of(wake(site, "by-name"))["kind"] == "nondeterminism_detected"


def test_a_run_that_has_not_started_takes_the_new_code(site):
    site.engine.unpause(site.runs["unstarted"])
    assert site.engine.result(site.runs["unstarted"]) == {"ok": "new"}


def test_upgrading_by_hand(site):
    run = site.runs["manual"]
    offer = site.engine.get(path_of(run, "upgrade"))
    assert put(site, run, "upgrade", offer | {"new": "sha256:0"}).status == 404
    assert put(site, run, "upgrade", offer | {"old": "sha256:0"}).status == 422
    assert put(site, run, "replay").json["type"] == "blocked"
    assert put(site, site.stubs["manual"], "replay").status == 422
    output = site.user.run("execution", "upgrade", run).stdout
    assert output == f"Upgrading from {offer['old']} to {offer['new']}\nUpgraded\n"
    assert site.user.run("execution", "upgrade", run).stdout == f"Already up to date ({offer['new']})\n"
    assert wake(site, "manual") == {"ok": "new"}
    assert site.upgrades(run) == [{"type": "success", "reason": {"type": "manual", "force": False}}]
    assert put(site, run, "replay").json["retval"] == {"ok": "new"}


def test_only_force_moves_a_run_to_code_that_diverges(site):
    run = site.runs["manual-diverges"]
    offer = site.engine.get(path_of(run, "upgrade"))
    refused = put(site, run, "upgrade", offer)
    assert (refused.status, site.upgrades(run)) == (422, [])
    assert "flow.manual-diverges.js:3" in refused.json["err"]
    assert put(site, run, "upgrade", offer | {"skip_determinism_check": True}).json == {"ok": "upgraded"}
    assert failure_of(wake(site, "manual-diverges"))["kind"] == "nondeterminism_detected"


def test_stepping_through_a_paused_run(site):
    engine, run = site.engine, site.runs["stepped"]
    writes = put(site, run, "replay").json["captured_writes"]
    creates = "append_batch_create_new_execution"
    assert [write["type"] for write in writes] == ["append", creates, "append", "append", creates, creates]

    def advance(given):
        reply = put(site, run, "advance", {"captured_writes": given})
        return reply.status, reply.json

    assert advance([])[0] == 400
    assert advance(writes[1:]) == (422, {"type": "version_mismatch", "expected": 2})
    assert advance([writes[0], writes[2]]) == (422, {"type": "replay_mismatch"})
    assert (engine.event_names(run), engine.logs(run)) == (["created", "paused"], [])

    assert advance(writes[:1])[1]["pending_state"]["status"] == "paused"
    assert advance(writes[:1])[1]["type"] == "version_mismatch"
    # The new id is random, and an advance records the one that its replay showed.
    child, delay, drawn, schedule, _ = put(site, run, "replay").json["captured_writes"]
    step = drawn["event"]["event"]["history_event"]["event"]
    for value in ([300], ["x"], [255], list(b"no id"), None):
        edited = {**drawn, "event": {"event": {"history_event": {"event": step | {"value": value}}}}}
        assert advance([child, delay, edited]) == (422, {"type": "replay_mismatch"})
    child["child_requests"][0]["paused"] = schedule["child_requests"][0]["paused"] = True
    delay["event"]["event"]["history_event"]["event"]["request"]["paused"] = True
    assert advance([child, delay, drawn, schedule])[1]["type"] == "in_progress"
    assert site.user.run("execution", "advance", run, "-p").stdout == "success, current state: Paused\n"
    scheduled = schedule["child_requests"][0]["execution_id"]
    for held in (f"{run}.g:1_1", f"{run}.o:1-echo_1", scheduled):
        engine.wait_for(held, "paused")
    assert "it is blocked" in site.user.run("execution", "advance", run, code=1).stderr

    engine.unpause(f"{run}.o:1-echo_1")
    (close,) = eventually(lambda: put(site, run, "replay").json.get("captured_writes"))
    assert advance([close])[1]["type"] == "in_progress"
    assert [each["result"] for each in engine.responses(run) if "delay_id" in each] == [{"Err": None}]
    assert site.user.run("execution", "advance", run).stdout == 'success:\n{"ok":"b new"}\n'
    assert engine.logs(run) == [("info", "first"), ("info", "second")]


def exported(site, run):
    file = site.user.home / "history.json"
    site.user.run("execution", "export", run, "-o", file)
    return file


def replay_offline(site, file, manifest, *options, code=0):
    no_server = {"OBELISK_API_URL": "no server"}
    return site.user.run("replay", file, "-d", manifest, *options, code=code, env=no_server).stdout


def embedded_only(test):
    """What happens in the command line's own process is the same on either log."""
    return pytest.mark.parametrize("site", ["embedded"], indirect=True)(test)


@pytest.mark.slow
def test_a_failure_becomes_a_regression_test(site):
    file = exported(site, site.runs["buggy"])
    before = replay_offline(site, file, site.old, code=1)
    for part in ("[INFO  ] got x\n", "flow.buggy.js:4", 'Result: Error: "Cannot read properties of null'):
        assert part in before
    after = json.loads(replay_offline(site, file, site.new, "--json"))
    assert [step["params"] for step in after["next_steps"] if "params" in step] == ['["y"]']


@embedded_only
def test_a_cancelled_run_replays_without_running_its_catch(site):
    run = site.engine.wait_for(site.engine.submit(flow("sleepy-cancellable")), "blocked_by_join_set")
    site.engine.cancel(run)
    site.engine.result(run)
    output = replay_offline(site, exported(site, run), site.new)
    assert "replays, and waits where its history ends.\nRecorded: Execution failure (Cancelled)" in output


@embedded_only
def test_a_history_of_many_pages_replays_with_all_its_lines(site):
    run = site.engine.submit(flow("long"))
    assert site.engine.result(run) == {"ok": "1500"}
    file = exported(site, run)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    report = json.loads(replay_offline(site, file, site.new, "--json", "--expect", '{"ok": "1"}', code=1))
    assert (report["result"], report["fault"]) == ({"ok": "1500"}, None)
    assert [log["message"] for log in report["logs"]] == [str(number) for number in range(1500)]
    assert put(site, run, "replay").json["replayed_event_count"] == 4500

    file.write_bytes(file.read_bytes()[:-50])
    assert "is not a history" in site.user.run("replay", file, "-d", site.new, code=1).stderr


def test_a_rollback_takes_an_upgraded_run_back(site):
    """This changes the deployment, so it comes last."""
    run = site.runs["twice"]
    site.engine.answer(site.stubs["twice"], ok="go")
    second = site.engine.wait_for(f"{run}.o:2-reply_1")
    site.deploy(site.write(app_in("old", marker="rollback")))
    site.engine.answer(second, ok="go")
    assert site.engine.result(run) == {"ok": "old"}
    assert site.upgrades(run) == [AUTO, AUTO]
