"""What JSON cannot hold is refused by name, and code gets its parameters in one form."""

import json
from dataclasses import replace

import pytest
import pytest_asyncio

from tekhen.formats.events import Returned
from tekhen.formats.history import ChildRequest
from tekhen.formats.values import Ok
from tekhen.sandbox.server.supervisor import Sandbox
from tests.sandbox.hosts import CAUGHT, ScriptedHost, hosted, value_of, webhook
from tests.sandbox.running import ECHO, activity, run, run_activity, text, workflow

pytestmark = pytest.mark.asyncio(loop_scope="module")

OPTIONS = "record { note: option<string> }"
ORDER = "record { total-cents: u32, plan: enum { pay-yearly }, note: option<string>, add: flags { a-b, c } }"
SUBMITTED = '[{"add":["c","a-b"],"plan":"pay-yearly","total-cents":5}]'
LOST = {
    "new Map([['note', 'x']])": "a Map; convert it",
    "(async () => ({ note: 'x' }))()": "a Promise; is an `await` missing?",
    "new Set(['x'])": "a Set; convert it",
    "new Uint8Array(2)": "a Uint8Array; convert it",
    "[1].values()": "an Array Iterator; convert it",
    "new ArrayBuffer(1)": "an ArrayBuffer",
    "/x/": "a RegExp",
    "new RangeError('x')": "an Error",
    "new Date(NaN)": "an invalid Date",
    "() => 1": "a function",
    "Symbol()": "a symbol",
    "0 / 0": "NaN",
    "-1 / 0": "-Infinity",
    "new (class { get note() { return 'x'; } })()": "an object whose fields are all inherited or private",
    "Object.create({ note: 'x' })": "an object whose fields are all inherited or private",
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as running:
        yield running


@pytest.mark.parametrize("make_job", [activity, workflow])
@pytest.mark.parametrize(("value", "kind"), LOST.items())
async def test_a_result_names_what_it_held_and_where(sandbox, make_job, value, kind):
    body = f"return [{{ rows: [{{}}] }}, {{ rows: [{{}}, {value}] }}]"
    result = await run(sandbox, make_job(body, ok=f"list<record {{ rows: list<option<{OPTIONS}>> }}>"))
    assert f"TypeError: expected a JSON value at [1].rows[1], got {kind}" in result.reason


async def test_a_permanent_case_is_not_retried_for_its_payload(sandbox):
    err = "variant { permanent-refusal(string), busy(string) }"
    permanent, busy = [
        await run_activity(sandbox, activity(f"throw {{ {case}: new Error() }}", err=err), lambda _: None)
        for case in ("permanent_refusal", "busy")
    ]
    assert isinstance(permanent, Returned) and "got an Error" in permanent.result.reason
    assert not isinstance(busy, Returned)


async def test_a_thrown_value_and_a_response_are_checked_too(sandbox):
    thrown = await run(sandbox, workflow("throw { bad: new Map() }", err=f"variant {{ bad({OPTIONS}) }}"))
    assert "at .bad, got a Map" in thrown.reason
    for value in ("new Response('{}')", "new Headers({ note: 'x' })", "new URLSearchParams('note=x')"):
        assert (
            "expected a JSON value, got"
            in (await run(sandbox, activity(f"return {value}", ok=OPTIONS))).reason
        )


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("{ a: undefined, b: [undefined, null, 2n ** 63n] }", f'{{"b":[null,null,{2**63}]}}'),
        ("new Date(0)", '"1970-01-01T00:00:00.000Z"'),
        ("Object.assign(new Map(), { toJSON: () => 1 })", "1"),
        ("new (class { a = 1; get b() { return 2; } })()", '{"a":1}'),
        ("[new (class { method() {} })(), Object.create(null), new String('x')]", '[{},{},"x"]'),
    ],
)
async def test_what_json_holds_is_written(sandbox, value, written):
    commands = []
    await run(
        sandbox,
        workflow(f"try {{ obelisk.createJoinSet().submit('{ECHO}', [{value}]) }} catch {{}}"),
        commands,
    )
    assert [each.params for each in commands if isinstance(each, ChildRequest)] == [f"[{written}]"]


@pytest.mark.parametrize(
    "request_",
    [
        "echo(new Map())",
        f"set.submit('{ECHO}', [new Map()])",
        f"obelisk.schedule('E_1', '{ECHO}', [new Map()])",
        "obelisk.stub('E_1.n:a_1', { ok: [new Map()] })",
    ],
)
async def test_a_workflow_can_catch_the_refusal_of_a_request(sandbox, request_):
    body = (
        f"const set = obelisk.createJoinSet(); try {{ {request_} }} catch (error) {{ return `${{error}}` }}"
    )
    result = await run(sandbox, workflow(body))
    assert result.value.startswith('"TypeError: expected a JSON value at [0], got a Map')


async def test_webhooks_and_callbacks_send_nothing(sandbox):
    host, imports = ScriptedHost(), 'import { fulfil } from "tekhen:callbacks";'
    attempts = [
        "fulfil('E_1.n:a_1', { ok: new Set() })",
        f"obelisk.call('{ECHO}', [new Set()])",
        f"obelisk.schedule('E_1', '{ECHO}', [new Set()])",
    ]
    body = f"return Response.json([{', '.join(f'await caught(() => {each})' for each in attempts)}])"
    response = await sandbox.run_webhook(webhook(body, host, imports=imports + CAUGHT), lambda _: None)
    in_activity = await value_of(
        sandbox, hosted(f"return caught(() => {attempts[0]})", host, imports=imports)
    )
    assert ["got a Set" in each for each in [*json.loads(response.body), in_activity]] == [True] * 4
    assert host.calls == []


async def test_a_run_of_format_1_keeps_its_values(sandbox):
    lossy = workflow("return new Map([['note', 'x']])", ok=OPTIONS)
    assert await run(sandbox, replace(lossy, format=1)) == Ok('{"note":null}', OPTIONS)
    assert "got a Map" in (await run(sandbox, lossy)).reason

    job = workflow("return JSON.stringify([input])", params=[ORDER], args=SUBMITTED)
    assert await run(sandbox, replace(job, format=1)) == text(SUBMITTED)
    assert await run(sandbox, job) == text(
        '[{"total_cents":5,"plan":"pay_yearly","note":null,"add":["a_b","c"]}]'
    )


async def test_options_that_were_left_out_cannot_multiply_a_value_without_bound(sandbox):
    wide = f"list<record {{ {', '.join(f'field{n}: option<u8>' for n in range(1000))} }}>"
    given = await run(sandbox, workflow("return ''", params=[wide], args=json.dumps([[{}] * 2000])))
    returned = await run(sandbox, workflow("return Array(2000).fill({})", ok=wide))
    assert given.kind == returned.kind == "value_too_large"
