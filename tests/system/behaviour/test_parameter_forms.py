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


@pytest.mark.parametrize("ffqn", [WORKFLOW, ACTIVITY, SCRIPT])
def test_code_gets_the_normal_form_and_history_keeps_the_submitted_one(engine, ffqn):
    run = engine.submit(ffqn, SUBMITTED)
    assert engine.result(run) == {"ok": '{"total_cents":5,"plan":"pay_yearly","note":null}'}
    assert json.dumps(SUBMITTED) in json.dumps(engine.events(run)[0])
