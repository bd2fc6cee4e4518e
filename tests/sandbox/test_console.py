"""How values are written to the log."""

import json
import re

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from tekhen.formats import limits
from tekhen.sandbox.server.supervisor import Sandbox
from tests.sandbox.hosts import webhook
from tests.sandbox.running import activity, run, workflow
from tests.sandbox.test_activities import examples

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


def short(text):
    return re.sub(r"\s+at main \(main.js:\d+:\d+\)", " @", text)


async def logged(sandbox, body, make_job=activity):
    lines = []
    await run(sandbox, make_job(body, ok=None), lines)
    [line] = lines
    return line.message


@pytest.mark.parametrize("make_job", [activity, workflow])
@pytest.mark.parametrize("show", ["console.error(error)", "throw error"])
async def test_an_error_has_its_stack_and_causes(sandbox, make_job, show):
    body = f"const error = new Error('a', {{ cause: new TypeError('b', {{ cause: {{ c: 1 }} }}) }}); {show}"
    text = await logged(sandbox, body, make_job)
    assert short(text) == 'Error: a @\nCaused by: TypeError: b @\nCaused by: {"c":1}'


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("'failed:', new Error('a')", "failed: Error: a @"),
        ("Object.assign(new Error('a'), { code: 7, cause: 'b' })", 'Error: a @\n{"code":7}\nCaused by: b'),
        (
            "new AggregateError([new Error('a'), 'b'], 'both')",
            "AggregateError: both @\nError 1 of 2: Error: a @\nError 2 of 2: b",
        ),
        ("new SuppressedError('a', 'b', 'c')", "SuppressedError: c @\nError: a\nSuppressed: b"),
        ("Object.assign(new Error('a'), { stack: undefined })", "Error: a"),
        ("Object.assign(new Error('a'), { stack: 'old', message: 'new' })", "Error: new\nold"),
        ("new Map([['a', new Set([1n])]]), [new Set()]", '[["a",[1]]] [[]]'),
        ("new Headers({ a: 'b' }), new URLSearchParams('c=d')", '[["a","b"]] [["c","d"]]'),
        ("Promise.resolve(), /a/g, NaN", '"[object Promise]" "/a/g" NaN'),
        ("new Date(0), new Uint8Array(1), Symbol('a')", '"1970-01-01T00:00:00.000Z" {"0":0} Symbol(a)'),
        ("Array(2).fill({ a: [] })", '[{"a":[]},{"a":[]}]'),
        ("{ get a() { throw 1 } }", "[object Object]"),
    ],
)
async def test_value(sandbox, values, expected):
    assert short(await logged(sandbox, f"console.log({values})")) == expected


async def test_an_error_inside_a_value(sandbox):
    text = await logged(sandbox, "console.log({ error: new Error('a', { cause: new RangeError('b') }) })")
    error = json.loads(text)["error"]
    assert (error["message"], short(error["stack"])) == ("a", "Error: a @")
    assert (error["cause"]["name"], error["cause"]["message"]) == ("RangeError", "b")


async def test_cycles_end(sandbox):
    text = await logged(sandbox, "const e = new Error('a'); e.cause = e; console.log(e)")
    assert short(text) == "Error: a @\nCaused by: [circular]"
    for make in ("({})", "new Error()"):
        body = f"""
            const all = Array.from({{ length: 30 }}, () => {make});
            for (const each of all) each.errors = [...all];
            console.log(all[0])"""
        assert len(await logged(sandbox, body)) == limits.LOG_LINE_CHARS


async def test_a_failure_keeps_the_causes(sandbox):
    body = "throw new Error('a', { cause: 'b' })"
    failure = await run(sandbox, workflow(body, err="u8"))
    assert failure.detail.endswith("\nCaused by: b")
    assert (await sandbox.run_webhook(webhook(body), lambda _: None)).stack.endswith("\nCaused by: b")


@examples(40)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner),
    )
)
async def test_plain_data_is_its_json(sandbox, value):
    lines = []
    await run(sandbox, activity("console.log([input])", args=json.dumps([value]), ok=None), lines)
    assert json.loads(lines[0].message) == [value]
