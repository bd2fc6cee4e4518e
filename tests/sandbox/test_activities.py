import asyncio
import json

import pytest
import pytest_asyncio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tekhen.formats import limits
from tekhen.formats.events import Crashed, TimedOut
from tekhen.formats.values import Err, Failure, LogLine, Ok
from tekhen.sandbox.server.supervisor import Sandbox
from tests.sandbox.running import activity, function, run, run_activity, text

pytestmark = pytest.mark.asyncio(loop_scope="module")

SLEEP = "const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));"
CYCLE = "const cycle = {}; cycle.self = cycle;"
VARIANT = "variant { busy(string), permanent-no(string), execution-failed }"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.mark.parametrize(
    ("body", "types", "expected"),
    [
        ("return 'a'", {}, text("a")),
        ("await null; return 'a'", {}, text("a")),
        ("return { then: (fulfil) => fulfil('a') }", {}, text("a")),
        ("", {"ok": "option<u8>"}, Ok("null", "option<u8>")),
        ("return 2n ** 64n - 1n", {"ok": "u64"}, Ok("18446744073709551615", "u64")),
        (
            "return { b: 2, a: 1 }",
            {"ok": "record { a: u8, b: u8 }"},
            Ok('{"a":1,"b":2}', "record { a: u8, b: u8 }"),
        ),
        ("throw 'no'", {}, Err('"no"', "string")),
        ("throw new TypeError('no')", {}, Err('"no"', "string")),
        ("await null; throw new Error('no')", {}, Err('"no"', "string")),
        ("throw 7", {"err": "u8"}, Err("7", "u8")),
        (CYCLE + "return cycle", {"ok": None}, Ok()),
        ("return 'x'.repeat(2 ** 24)", {"ok": None}, Ok()),
        (CYCLE + "throw cycle", {"err": None}, Err()),
        ("setTimeout(() => { throw 'late' }); await new Promise(() => {})", {}, Err('"late"', "string")),
    ],
)
async def test_result(sandbox, body, types, expected):
    assert await run(sandbox, activity(body, **types)) == expected


@pytest.mark.parametrize(
    ("source", "types", "reason"),
    [
        ("export default () => 7", {}, "the returned value does not fit string"),
        ("export default () => ({ ok: 'a' })", {}, "the returned value does not fit string"),
        ("export default () => 2 ** 53", {"ok": "u64"}, "does not fit u64"),
        ("export default () => () => {}", {}, "cannot be written as JSON"),
        (CYCLE + "export default () => cycle", {}, "circular"),
        ("export default () => new Promise(() => {})", {}, "can never settle"),
        ("await new Promise(() => {}); export default () => 'a'", {}, "can never settle"),
        ("export default 7", {}, "is not a function"),
        ("import './missing.js'; export default () => 'a'", {}, "failed to load"),
    ],
)
async def test_failure(sandbox, source, types, reason):
    failure = await run(sandbox, activity(source=source, **types))
    assert failure.kind == "uncategorized"
    assert reason in failure.reason


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (function("throw null"), "the thrown value does not fit variant"),
        (function("await fetch('http://a.test')"), "HttpRequestDenied"),
        (function("throw new Error('permanent')"), "does not fit"),
        (function("throw { busy: 7 }"), "does not fit"),
        (function("throw { busy: 'x'.repeat(2 ** 24) }"), "larger than the limit"),
        (function(CYCLE + "throw cycle"), "cannot be written as JSON"),
        (function("throw Symbol()"), "cannot be written as JSON"),
        ("throw new Error('early'); export default () => 'a'", "failed to load: Error: early"),
        ("await null; throw 'early'; export default () => 'a'", "failed to load: early"),
        ("export default () => /(/", "failed to load: SyntaxError"),
    ],
)
async def test_a_throw_that_gives_no_err_ends_the_attempt_for_a_retry(sandbox, source, reason):
    ending = await run(sandbox, activity(source=source, err=VARIANT))
    assert isinstance(ending, Crashed)
    assert reason in ending.failure.reason


@pytest.mark.parametrize(
    "thrown", ["'permanent-no'", "{ permanent_no: 7 }", "{ permanent_no: 'x'.repeat(2 ** 24) }"]
)
async def test_a_permanent_case_with_a_wrong_payload_is_still_final(sandbox, thrown):
    assert isinstance(await run(sandbox, activity(f"throw {thrown}", err=VARIANT)), Failure)


async def test_the_value_limit_counts_bytes(sandbox):
    assert await run(sandbox, activity("return 'é'.repeat(49)", value_limit=100)) == text("é" * 49)
    for count in (50, 2**24):
        failure = await run(sandbox, activity(f"return 'é'.repeat({count})", value_limit=100))
        assert failure.kind == "value_too_large"


@examples(40)
@given(st.text(), st.sampled_from([0, 2047, 16_382, 16_383, 16_384, 100_000]))
async def test_any_text_crosses_the_mailbox_both_ways(sandbox, tail, padding):
    value = "x" * padding + "😀" + tail
    result = await run(sandbox, activity("return input", args=json.dumps([value]), params=["string"]))
    assert json.loads(result.value) == value


@examples(40)
@given(st.integers(-(2**63), 2**63 - 1) | st.integers(2**53 - 2, 2**53 + 2))
async def test_integers_stay_exact(sandbox, number):
    job = activity(
        "return [input, typeof input]", args=f"[{number}]", params=["s64"], ok="tuple<s64, string>"
    )
    result = await run(sandbox, job)
    assert json.loads(result.value) == [number, "number" if abs(number) < 2**53 else "bigint"]


async def test_a_thrown_error_leaves_its_stack_in_the_log(sandbox):
    source = "import { fail } from './lib/fail.js';\nexport default function main() {\n  [1].map(fail);\n}"
    modules = {"lib/fail.js": "\nexport function fail() {\n  throw new RangeError('no');\n}"}
    lines = []
    assert await run(sandbox, activity(source=source, modules=modules), lines) == Err('"no"', "string")
    assert lines == [
        LogLine("error", "RangeError: no\n    at fail (lib/fail.js:3:9)\n    at main (main.js:3:7)")
    ]


async def test_a_failure_has_the_users_stack_and_bounded_text(sandbox):
    failure = (await run(sandbox, activity("\n  throw new Error('no');", err="u8"))).failure
    assert failure.detail == "Error: no\n    at main (main.js:2:9)"
    source = "throw new Error('\\ud800'.repeat(1e6)); export default 1"
    failure = (await run(sandbox, activity(source=source))).failure
    assert len(failure.reason) == len(failure.detail) == limits.FAILURE_TEXT_CHARS
    assert failure.reason.endswith("\ufffd")


async def test_console(sandbox):
    body = """
        console.trace('dropped'); console.debug('dropped');
        console.log('a', 1, { b: 2n }, undefined, cycle, '%s', '\\ud800');
        console.warn(); console.error('x'.repeat(1e6));"""
    lines = []
    await run(sandbox, activity(CYCLE + body, ok=None, min_log_level="info"), lines)
    assert lines == [
        LogLine("info", 'a 1 {"b":2} undefined {"self":"[circular]"} %s \ufffd'),
        LogLine("warn", ""),
        LogLine("error", "x" * limits.LOG_LINE_CHARS),
    ]


@pytest.mark.parametrize(("line", "kept"), [("'x'", 10_000), ("'x'.repeat(2 ** 14)", 256)])
async def test_the_log_of_an_attempt_is_bounded(sandbox, line, kept):
    lines = []
    await run(sandbox, activity(f"for (let i = 0; i < 11000; i++) console.log({line})", ok=None), lines)
    assert len(lines) == kept + 1
    assert lines[-1].message.startswith("Further lines are dropped")


async def test_globals(sandbox):
    body = """
        const areReal = [Date.now() > 1.7e12, Math.random() != Math.random()];
        return JSON.stringify([process.env, typeof obelisk, ...areReal])"""
    assert await run(sandbox, activity(body, env={"A": "b"})) == text('[{"A":"b"},"undefined",true,true]')


async def test_timers_run_in_order_with_promise_jobs_between_them(sandbox):
    body = """
        const seen = [];
        clearTimeout(setTimeout(() => seen.push('cleared')));
        setTimeout((word) => { seen.push(word); queueMicrotask(() => seen.push('job')) }, 0, 'first');
        setTimeout(() => seen.push('second'), 0);
        await new Promise((done) => {
          const ticking = setInterval(() => { if (seen.push('tick') == 5) done(clearInterval(ticking)) }, 1);
        });
        const began = Date.now();
        await sleep(30);
        setTimeout(() => {}, 1e9);
        return `${seen} ${Date.now() - began >= 29}`;"""
    assert await run(sandbox, activity(SLEEP + body)) == text("first,job,second,tick,tick true")


@pytest.mark.parametrize(
    "body",
    [
        "for (;;);",
        "await null; for (;;);",
        "await sleep(1e9)",
        "for (;;) await null",
        "for (;;) await sleep(0)",
    ],
)
async def test_time_limit(sandbox, body):
    lines = []
    guarded = f"{SLEEP} try {{ {body} }} finally {{ console.log('finally') }}"
    assert await run(sandbox, activity(guarded, time_limit_ms=50), lines) == TimedOut()
    assert lines == []


async def test_lines_arrive_while_it_runs_and_cancelling_stops_it(sandbox):
    logged = asyncio.Event()
    job = activity("console.log('spinning'); for (;;);")
    attempt = asyncio.create_task(run_activity(sandbox, job, lambda _: logged.set()))
    await logged.wait()
    attempt.cancel()
    with pytest.raises(asyncio.CancelledError):
        await attempt


async def test_check_finds_syntax_errors_and_runs_nothing(sandbox):
    source = "import './lib.js';\nfor (;;);\nexport default () => {}"
    assert await sandbox.check(activity(source=source, modules={"lib.js": ""}).deployment) == []
    for mistake in ("const pattern = /(/;", "let a; let a;"):
        broken = activity(source=source, modules={"lib.js": f"\n\n{mistake}"}).deployment
        assert [(found.file, found.line) for found in await sandbox.check(broken)] == [("lib.js", 3)]
