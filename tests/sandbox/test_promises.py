"""Promises that the code does not await."""

import asyncio
from dataclasses import replace

import msgspec
import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from tekhen.formats.events import TimedOut
from tekhen.formats.history import ChildRequest
from tekhen.formats.values import Err, Ok
from tekhen.sandbox.jobs import HandlerFailed, HostError
from tekhen.sandbox.server.supervisor import Sandbox
from tests.sandbox.hosts import ScriptedHost, echo, hosted, webhook
from tests.sandbox.running import activity, answers, run, text, workflow
from tests.sandbox.test_activities import SLEEP, examples

pytestmark = pytest.mark.asyncio(loop_scope="module")

NO = Err('"no"', "string")
DROPPED = [
    "Promise.reject('no');",
    "[1, 2].forEach(async () => { await null; throw new Error('no') });",
    "Promise.reject('no').then(() => {}).finally(() => {});",
    "Promise.reject('other').catch(() => { throw 'no' });",
    "Array.prototype.patched = 1; Promise.reject('no');",
]
EIGHT_STEPS = """
    ["a", "b"].forEach(async (item) => { for (let i = 0; i < 4; i++) await echo(item + i) });"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox() as sandbox:
        yield sandbox


def steps(commands):
    return [msgspec.json.decode(each.params)[0] for each in commands if isinstance(each, ChildRequest)]


@pytest.mark.parametrize("make_job", [activity, workflow])
@pytest.mark.parametrize("dropped", DROPPED)
@pytest.mark.parametrize("rest", ["return 'a'", "await new Promise(() => {})"])
async def test_an_unhandled_rejection_counts_as_thrown(sandbox, make_job, dropped, rest):
    assert await run(sandbox, make_job(dropped + rest)) == NO


@pytest.mark.parametrize("dropped", DROPPED)
async def test_an_unhandled_rejection_fails_a_webhook(sandbox, dropped):
    ending = await sandbox.run_webhook(webhook(dropped + "return new Response()"), lambda _: None)
    assert isinstance(ending, HandlerFailed)
    assert ending.message.endswith("no")


@pytest.mark.parametrize("make_job", [activity, workflow])
@pytest.mark.parametrize(
    "handled",
    [
        "const late = Promise.reject('no'); await 0; await 0; try { await late } catch {}",
        "await Promise.allSettled([Promise.reject(1), Promise.reject(2)]);",
        "await Promise.all([Promise.reject(1), Promise.reject(2)]).catch(() => {});",
        "await Promise.any([Promise.reject(1), 2]);",
        "await new Promise((fulfil, reject) => { fulfil(); reject('no') });",
        "const f = async () => { await f() }; Array.prototype.patched = 1; await f().catch(() => {});",
        # So many that some share a hash.
        "await Promise.allSettled(Array.from({ length: 10000 }, () => Promise.reject(1)).reverse());",
    ],
)
async def test_a_handled_rejection_does_not(sandbox, make_job, handled):
    assert await run(sandbox, make_job(handled + "return 'a'")) == text("a")


@examples(40)
@given(st.permutations(range(6)), st.integers(0, 6))
async def test_the_oldest_rejection_without_a_handler_is_the_result(sandbox, order, count):
    body = f"""
        const all = [0, 1, 2, 3, 4, 5].map((n) => Promise.reject(n));
        for (const n of {order[:count]}) {{ all[n].catch(() => {{}}); await 0 }}"""
    expected = Err(f"{min(order[count:])}", "u8") if order[count:] else Ok()
    assert await run(sandbox, workflow(body, ok=None, err="u8")) == expected


async def test_an_attempt_goes_no_further_than_its_next_wait(sandbox):
    lines = []
    body = "Promise.reject('no'); await sleep(0); console.log('charged')"
    assert await run(sandbox, activity(SLEEP + body), lines) == NO
    assert [line.message for line in lines] == ["Unhandled rejection: no"]


async def test_a_throw_wins_and_the_rejections_are_logged(sandbox):
    lines = []
    body = "for (let i = 0; i < 50; i++) Promise.reject(i); throw 'no'"
    assert await run(sandbox, activity(body), lines) == NO
    assert [line.message for line in lines] == [f"Unhandled rejection: {i}" for i in range(10)]


async def test_an_evicted_workflow_leaves_no_rejection_to_the_next(sandbox):
    for _ in range(5):
        lane = sandbox.start_workflow(workflow("Promise.reject('no'); echo('a')"))
        await lane.next_yield()
        lane.evict()
        await lane.stopped()
        assert await run(sandbox, workflow("return 'a'")) == text("a")


async def test_requests_that_an_activity_forgot_to_await_still_count(sandbox):
    def refuse(_request):
        raise HostError("network", "no")

    body = "[1, 2].forEach(async () => { await fetch('http://a.test'); await fetch('http://b.test') })"
    assert await run(sandbox, hosted(body, ScriptedHost(refuse))) == NO
    host = ScriptedHost()
    assert await run(sandbox, hosted(body + "; return 1", host)) == text("1")
    assert len(host.requests) == 4


async def hang_if_asked(request):
    if request.url.endswith("hang"):
        await asyncio.Event().wait()
    return echo(request)


async def test_an_attempt_is_not_ok_while_a_forgotten_request_is_unanswered(sandbox):
    body = "[1].forEach(async () => { await fetch('http://a.test'); await fetch('http://a.test/hang') })"
    assert await run(sandbox, hosted(body, ScriptedHost(hang_if_asked), time_limit_ms=500)) == TimedOut()


@pytest.mark.parametrize(
    "body",
    [
        "fetch('http://a.test/hang', { signal: AbortSignal.timeout(10) }).catch(() => {})",
        "await Promise.any([fetch('http://a.test/hang'), fetch('http://a.test')])",
        "await Promise.race([(async () => { for (;;) await fetch('http://a.test') })(), sleep(10)])",
        "const again = () => setTimeout(again, 10); again()",
    ],
)
async def test_work_that_was_given_up_does_not_fail_an_attempt(sandbox, body):
    job = hosted(f"{SLEEP}{body}; return 1", ScriptedHost(hang_if_asked), time_limit_ms=1500)
    assert await run(sandbox, job) == text("1")


async def test_forgotten_work_goes_on_after_a_short_timer(sandbox):
    host = ScriptedHost()
    body = "[1, 2].forEach(async () => { await sleep(10); await fetch('http://a.test') }); return 1"
    assert (await run(sandbox, hosted(SLEEP + body, host)), len(host.requests)) == (text("1"), 2)


async def test_a_dropped_timeout_is_logged(sandbox):
    lines = []
    body = "sleep(1e6); setInterval(() => {}, 1); AbortSignal.timeout(1e6); return 'a'"
    assert await run(sandbox, activity(SLEEP + body), lines) == text("a")
    assert [line.message for line in lines] == [
        "The code returned with 1 of its timers pending, which are dropped."
    ]


@pytest.mark.parametrize(("ending", "result"), [("return 'a'", text("a")), ("throw 'no'", NO)])
async def test_a_workflow_ends_once_its_promise_jobs_are_drained(sandbox, ending, result):
    job, commands = workflow(EIGHT_STEPS + ending), []
    assert await run(sandbox, job, commands) == result
    assert steps(commands) == [item + n for n in "0123" for item in "ab"]

    history, replayed = [msgspec.json.encode(each) for each in commands], []
    assert await run(sandbox, replace(job, history=history, responses=answers(commands)), replayed) == result
    assert replayed == []


async def test_a_workflow_of_format_1_ends_as_it_did(sandbox):
    job, commands = workflow(EIGHT_STEPS + "Promise.reject('no'); return 'a'"), []
    assert await run(sandbox, replace(job, format=1), commands) == text("a")
    assert steps(commands) == ["a0", "b0", "a1", "b1"]
