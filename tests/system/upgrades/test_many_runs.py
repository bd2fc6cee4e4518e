"""Check, apply and wake, on two nodes. TEKHEN_TEST_RUNS says how many workflows wait for each change."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness.app import App
from tests.system.upgrades.site import Site

RUNS = int(os.environ.get("TEKHEN_TEST_RUNS", "20"))
CHANGES = ("compatible", "incompatible", "removed")


def app_with(changes):
    app = App()
    app.stub("t:many/person.reply")
    app.activity("t:many/work.double", "export default (n) => 2 * n", {"n": "u32"}, "result<u32, string>")
    for name in CHANGES:
        if name == "removed" and name in changes:
            continue
        # Every fourth history takes no notice of the incompatible change.
        factor = "(n % 4 ? 3 : 1)" if name == "incompatible" and name in changes else "1"
        source = f"""
            export default function (n) {{
              const doubled = obelisk.call("t:many/work.double", [n * {factor}]);
              const reply = obelisk.call("t:many/person.reply", []);
              return `{"new" if name in changes else "old"} ${{doubled}} ${{reply}}`;
            }}"""
        app.workflow(f"t:many/flow.{name}", source, {"n": "u32"})
    return app


def test_runs_end_as_the_check_foretold(tmp_path, broker):
    roles = ["gateway,processor,worker"] * 2
    with Site(tmp_path, broker.address, roles) as site, ThreadPoolExecutor(8) as pool:
        site.start(site.write(app_with(())))
        for count, change in enumerate(CHANGES, 1):
            check_apply_and_wake(site, pool, change, site.write(app_with(CHANGES[:count])))


def check_apply_and_wake(site, pool, change, manifest):
    engine, ffqn = site.engine, f"t:many/flow.{change}"
    runs = list(pool.map(lambda n: engine.submit(ffqn, n), range(RUNS)))
    stubs = list(pool.map(engine.wait_for, (f"{run}.o:2-reply_1" for run in runs)))

    report = site.user.json("deployment", "check", manifest, code=int(change == "incompatible"))
    site.deploy(manifest)
    assert set(pool.map(lambda stub: engine.answer(stub, ok="yes").status, stubs)) == {200}

    moves = {"compatible": lambda n: True, "incompatible": lambda n: n % 4 == 0, "removed": lambda n: False}
    codes = ["new" if moves[change](n) else "old" for n in range(RUNS)]
    assert list(pool.map(engine.result, runs)) == [{"ok": f"{codes[n]} {2 * n} yes"} for n in range(RUNS)]
    ran = Counter(codes)
    assert report["totals"] == {
        "unchanged": 0,
        "upgrade": ran["new"],
        "stay": ran["old"],
        "fail": 0,
        "ending": 0,
    }
    findings = report["functions"][0]["findings"]
    assert [finding["count"] for finding in findings] == ([ran["old"]] if change == "incompatible" else [])
