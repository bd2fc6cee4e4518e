"""Where a retry goes on from, on a real engine. `step(name)` fails while its name is in `Shop.down`."""

from collections import Counter

import pytest

from tekhen.formats import limits
from tekhen.formats.events import PauseRequested, TimerFired
from tekhen.testing.engine import Engine
from tekhen.testing.errors import Failed, Refused, Thrown
from tests.harness.app import App

IMPORTS = """
import { step } from "t:r/work";
import { stepSubmit } from "t:r-obelisk-ext/work";
import { stepSchedule } from "t:r-obelisk-schedule/work";
import { ask } from "t:r/desk";
import { askSubmit } from "t:r-obelisk-ext/desk";
import { inner } from "t:r/child";
import { innerSubmit } from "t:r-obelisk-ext/child";
"""
FLOW, ASK = "t:r/flow.run", "t:r/desk.ask"


class Shop:
    def __init__(self, folder):
        self.down, self.calls, self._folder, self.engine = set(), Counter(), folder, None

    def step(self, name):
        self.calls[name] += 1
        if name.partition(" ")[0] in self.down:
            raise Thrown(f"{name} is down")
        return f"{name}#{self.calls[name]}"

    def deploy(self, body, inner='return "";'):
        self.stop()
        app = App()
        app.activity("t:r/work.step", "export default () => '';", {"name": "string"}, max_retries=0)
        app.stub(ASK)
        for ffqn, code in ((FLOW, body), ("t:r/child.inner", inner)):
            app.workflow(ffqn, f"{IMPORTS}export default function run() {{ {code} }}")
        engine = Engine(
            app.write(self._folder / "app"), self._folder / "data", activities={"t:r/work.step": self.step}
        )
        self.engine = engine.__enter__()
        return engine

    def fail(self, *down):
        self.down = set(down)
        failed = self.engine.submit(FLOW)
        with pytest.raises((Thrown, Failed)):
            self.engine.result(failed)
        self.down = set()
        return failed

    def stop(self):
        if self.engine is not None:
            self.engine.__exit__()


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path)
    yield shop
    shop.stop()


def test_only_the_failed_step_runs_again_and_the_code_sees_what_it_saw(shop):
    engine = shop.deploy("""
        const seen = [step("reserve"), Date.now(), Math.random(), obelisk.executionIdCurrent()].join();
        obelisk.sleep({ hours: 1 });
        stepSchedule(null, "mail");
        step(`note ${seen}`);
        try { return `${step("pay")} ${seen}`; } catch (error) { Date.now(); throw error; }
    """)
    failed = shop.fail("pay")
    (seen,) = (name.removeprefix("note ") for name in shop.calls if name.startswith("note"))
    shop.down = {"pay"}
    second = engine.retry(failed)
    assert second == engine.retry(failed) != failed
    with pytest.raises(Thrown):
        engine.result(second)

    shop.down, before = set(), engine.now
    assert engine.result(engine.retry(second)) == f"pay#3 {seen}"
    assert shop.calls == {"reserve": 1, "mail": 1, f"note {seen}": 1, "pay": 3}
    assert (engine.now - before).total_seconds() < 3600 and seen.endswith(failed)
    with pytest.raises(Thrown, match="pay is down"):
        engine.result(failed)


def test_it_goes_on_inside_a_child(shop):
    engine = shop.deploy(
        'step("outer"); return inner();',
        inner='return [step("reserve"), step("pay"), obelisk.executionIdCurrent()].join(" ");',
    )
    failed = shop.fail("pay")
    assert engine.result(engine.retry(failed)) == f"reserve#1 pay#2 {failed}.o:2-inner_1"
    assert shop.calls == {"outer": 1, "reserve": 1, "pay": 2}


@pytest.mark.parametrize("count", [10, limits.CLOSE_STEPS + 50])
def test_of_a_fan_out_only_the_failures_run_again(shop, count):
    engine = shop.deploy(f"""
        const set = obelisk.createJoinSet();
        for (let n = 0; n < {count}; n++) stepSubmit(set, `${{n % 3 ? "good" : "bad"}} ${{n}}`);
        let failures = 0;
        for (let n = 0; n < {count}; n++) try {{ set.joinNext(); }} catch {{ failures++; }}
        if (failures) throw "some failed";
        return "all";
    """)
    assert engine.result(engine.retry(shop.fail("bad"))) == "all"
    assert shop.calls == {f"{'good' if n % 3 else 'bad'} {n}": 1 if n % 3 else 2 for n in range(count)}


def test_a_failure_that_the_code_dealt_with_stays(shop):
    engine = shop.deploy(
        'let card; try { card = step("card"); } catch { card = step("cash"); } return card + step("ship");'
    )
    assert engine.result(engine.retry(shop.fail("card", "ship"))) == "cash#1ship#2"


SAGA = 'step("reserve"); try { return step("pay"); } catch (error) { step("release"); throw error; }'


@pytest.mark.parametrize("is_child", [False, True])
def test_a_compensation_is_never_cut_away(shop, is_child):
    engine = shop.deploy("return inner();", inner=SAGA) if is_child else shop.deploy(SAGA)
    failed = shop.fail("pay")
    with pytest.raises(Refused, match=r'same way.* t:r/work.step \(version \d+.*"from": "start"'):
        engine.retry(failed)
    assert engine.result(engine.retry(failed, "start")) == "pay#2"
    assert shop.calls == {"reserve": 2, "pay": 2, "release": 1}
    with pytest.raises(Refused, match="already been retried"):
        engine.retry(failed)


def test_an_operator_can_choose_the_step(shop):
    engine = shop.deploy(SAGA)
    failed = shop.fail("pay")
    with pytest.raises(Refused, match=r'\{"from": (\d+)\}') as refusal:
        engine.retry(failed)
    with pytest.raises(Refused, match=r"version 0 .* is not a step"):
        engine.retry(failed, 0)
    version = int(str(refusal.value).rpartition('"from": ')[2].partition("}")[0])
    assert engine.result(engine.retry(failed, version)) == "pay#2"
    assert shop.calls["reserve"] == 2  # The refusal's example keeps no step that was undone.

    pay_version = version + 3  # A call makes three entries.
    assert engine.result(engine.retry(shop.fail("pay"), pay_version)) == "pay#4"
    assert shop.calls["reserve"] == 3


def test_a_child_answers_again_a_stub_that_the_failure_had_cancelled(shop):
    engine = shop.deploy(
        """
        const set = obelisk.createJoinSet({ name: "both" });
        askSubmit(set);
        innerSubmit(set);
        step("pay");
        return [set.joinNext(), set.joinNext()].join();
        """,
        inner="""
        const checked = step("check");
        obelisk.sleep({ hours: 1 });
        obelisk.stub(`${obelisk.executionIdCurrent().split(".")[0]}.n:both_1`, { ok: checked });
        return "told";
        """,
    )
    second = engine.retry(shop.fail("pay"))
    assert engine.result(second) == "check#1,told"
    assert shop.calls == {"check": 1, "pay": 2}


@pytest.mark.parametrize("cleanup", ["", "set.close();"])
def test_a_fixed_bug_goes_on_from_the_end_with_its_stub_open_again(shop, cleanup):
    code = """
        const set = obelisk.createJoinSet({ name: "approval" });
        askSubmit(set);
        try { const reserved = step("reserve"); %s return reserved + set.joinNext(); } finally { %s }
    """
    engine = shop.deploy(code % ("reserved.no.such;", cleanup))
    failed = shop.fail()
    with pytest.raises(Refused, match="its code still ends where it did"):
        engine.retry(failed)

    engine = shop.deploy(code % ("", cleanup))
    retried = engine.retry(failed)
    engine.answer(f"{failed}.n:approval_1", " approved")
    assert engine.result(retried) == "reserve#1 approved"


@pytest.mark.slow
@pytest.mark.parametrize(
    "bug",
    [
        "stepSubmit(set, 7)",
        "stepSchedule(null, 7)",
        "set.joinNext()",
        'obelisk.stub(`${obelisk.executionIdCurrent()}.n:none_1`, { ok: "" })',
    ],
)
def test_a_fixed_request_takes_the_place_of_one_that_was_refused(shop, bug):
    engine = shop.deploy(f'const set = obelisk.createJoinSet(); return step("reserve") + {bug};')
    failed = shop.fail()
    with pytest.raises(Refused, match="same way"):
        engine.retry(failed)

    engine = shop.deploy('obelisk.createJoinSet(); return step("reserve") + step("pay");')
    assert engine.result(engine.retry(failed)) == "reserve#1pay#1"


def test_it_stays_on_its_own_code_if_the_active_code_does_not_replay_it(shop):
    shop.deploy('return step("reserve") + step("pay");')
    failed = shop.fail("pay")
    engine = shop.deploy('return step("other");')
    assert engine.result(engine.retry(failed)) == "reserve#1pay#2"


def test_a_stubs_answer_is_kept_even_if_it_is_an_err(shop):
    engine = shop.deploy("return ask();")
    failed = engine.submit(FLOW)
    engine.answer(engine.stub(ASK), "denied", arm="err")
    with pytest.raises(Thrown):
        engine.result(failed)
    with pytest.raises(Refused, match="same way"):
        engine.retry(failed)


@pytest.mark.parametrize(
    "body", ["return inner();", 'innerSubmit(obelisk.createJoinSet({ name: "x" })); return "left";']
)
def test_terminating_ends_every_descendant_and_a_retry_brings_them_back(shop, body):
    engine = shop.deploy(body, inner='return step("reserve") + ask();')
    run = engine.submit(FLOW)
    stub = engine.stub(ASK)
    with pytest.raises(Refused, match="-cancellable"):
        engine.cancel(run)
    engine.terminate(run)
    for each in (run, stub.rpartition(".")[0], stub):
        with pytest.raises(Failed, match="cancelled"):
            engine.result(each)

    retried = engine.retry(run)
    engine.answer(stub, "!")
    assert engine.result(retried) in ("reserve#1!", "left")
    assert shop.calls == {"reserve": 1}


def test_an_activity_is_retried_and_what_has_not_failed_is_not(shop):
    engine = shop.deploy("return ask();")
    shop.down = {"pay"}
    failed, waiting = engine.submit("t:r/work.step", "pay"), engine.submit(FLOW)
    with pytest.raises(Thrown):
        engine.result(failed)
    shop.down = set()
    retried = engine.retry(failed)
    assert engine.result(retried) == "pay#2"
    for each, cause in ((retried, "ended ok"), (waiting, "not finished"), (engine.stub(ASK), "is a child")):
        with pytest.raises(Refused, match=cause):
            engine.retry(each)


def test_a_call_is_repeated_whole_even_if_a_pause_came_into_its_copy(shop, monkeypatch):
    engine = shop.deploy('return step("reserve") + ask();')
    first = engine.submit(FLOW)
    engine.stub(ASK)
    engine.terminate(first)
    with pytest.raises(Failed):
        engine.result(first)

    # Two entries are copied at first: the lock, and the join set of the first call.
    monkeypatch.setattr(limits, "CLOSE_STEPS", 2)
    with monkeypatch.context() as stalled:
        stalled.setattr("tekhen.processor.owner.RetryContinued", TimerFired)
        second = engine.retry(first)
        engine._propose(PauseRequested(second))
    engine.terminate(second)
    with pytest.raises(Failed):
        engine.result(second)

    third = engine.retry(second, 5)
    engine.answer(engine.stub(ASK), "!")
    assert engine.result(third) == "reserve#2!"
