"""Every kind of code gets parameters in one form, however they were spelt."""

import json

import pytest

from tests.harness.app import App

ENV = {"OBELISK__ALLOW_EXEC_ACTIVITIES": "true"}
ORDER = "record { total-cents: u32, plan: enum { pay-yearly }, note: option<string> }"
SUBMITTED = {"plan": "pay-yearly", "total-cents": 5}
APP = App()
SHOW = "export default (order) => { globalThis.obelisk?.sleep(null); return JSON.stringify(order); }"
WORKFLOW = APP.workflow("t:forms/code.workflow", SHOW, {"order": ORDER})
ACTIVITY = APP.activity("t:forms/code.activity", SHOW, {"order": ORDER})
SCRIPT = "t:forms/code.script"
APP.table(
    "activity_exec",
    ffqn=SCRIPT,
    params=[{"name": "order", "type": ORDER}],
    return_type="result<string>",
    env_vars=["PATH"],
    content="#!/bin/sh\n" + r"""printf '"%s"' "$(echo "$1" | sed 's/"/\\"/g')" """,
)
NUMBERS = "t:forms/code.numbers"
APP.table(
    "activity_exec",
    ffqn=NUMBERS,
    params=[{"name": "count", "type": "f64"}, {"name": "rest", "type": "tuple<list<f64>, string>"}],
    return_type="result<string>",
    env_vars=["PATH"],
    content="#!/bin/sh\n" + r"""printf '"%s %s"' "$(($1 + 1))" "$(echo "$2" | tr -d '"')" """,
)


@pytest.mark.parametrize("five", [5, 5.0])
def test_a_script_gets_a_whole_float_without_a_fraction(engine, five):
    assert engine.run(NUMBERS, five, [[-10, 0.05, 1.5], "v1.0"]) == {"ok": "6 [[-10,0.05,1.5],v1.0]"}


@pytest.mark.parametrize("ffqn", [WORKFLOW, ACTIVITY, SCRIPT])
def test_code_gets_the_normal_form_and_history_keeps_the_submitted_one(engine, ffqn):
    run = engine.submit(ffqn, SUBMITTED)
    assert engine.result(run) == {"ok": '{"total_cents":5,"plan":"pay_yearly","note":null}'}
    assert json.dumps(SUBMITTED) in json.dumps(engine.events(run)[0])
