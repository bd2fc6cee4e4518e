"""The inboxes that are recorded. Each aims at the rules of one part of the fold, and at their edges."""

from random import Random

from msgspec.structs import replace

from tekhen.formats import events, history, ids, limits
from tekhen.formats.catalog import Cron, Function
from tekhen.formats.fold import crons
from tekhen.formats.history import ChildRequest, CloseJoinSet, DelayRequest, JoinNext, JoinSetCreate, Schedule
from tekhen.formats.outputs import Delivery
from tekhen.formats.tables import DELAYS, REQUESTS
from tekhen.formats.values import NOW, Err, Failure, HttpTrace, LogLine, Ok, Refusal, Run, StreamChunk, When
from tekhen.formats.wit.signature import Param, Signature
from tests.formats import samples
from tests.formats.fold.arbitrary import arbitrary_event
from tests.formats.fold.world import (
    ASK,
    CANCELLABLE,
    DAY_MS,
    FLOW,
    FUNCTIONS,
    HANDLER,
    RUN,
    WORK,
    activation,
    next_event,
)

SCENARIOS = {}  # by name: what fills a world, the first format that has it, and smaller limits
A, B, C = (ids.derived_id(bytes([number])) for number in range(3))
SET, LINE, DONE = JoinSetCreate("g:1"), LogLine("info", "a line"), Ok("1", "u32")
STUB, NO = ChildRequest("g:1", 1, ASK, "[]"), Refusal("conflict", "no")
HOUR = When(in_ms=3_600_000)
LATEST_MS, LATEST_US = limits.LATEST_TIME_MS, limits.LATEST_TIME_US


def scenario(since=1, **smaller_limits):
    def register(fill):
        SCENARIOS[fill.__name__] = fill, since, smaller_limits
        return fill

    return register


def new_id(world):
    return ids.derived_id(b"new", str(len(world.inbox)).encode())


def start(world, ffqn=CANCELLABLE, params="[]", **more):
    world.apply(events.Submitted(run := new_id(world), ffqn, params, **more))
    return run


def deploy(world, *functions, **more):
    offset = len(world.inbox)
    by_name = {each.ffqn: each for each in (*FUNCTIONS, *functions)}
    world.apply(events.Activated(offset, f"Dep_{offset}x", tuple(by_name.values()), **more))
    return f"Dep_{offset}x"


def attempt(world, run, ending, **more):
    row, own = world.execution(run), Run("Exr_1", f"Run_{len(world.inbox)}")
    if not row.due:
        world.now_ms = max(world.now_ms, row.scheduled_us // 1000 + 1)
        world.apply(events.TimerFired(run))
    world.apply(events.AttemptStarted(run, row.version, own))
    world.apply(events.AttemptEnded(run, own.run_id, ending, **more))


def twice(world, *given):
    for event in given:
        world.apply(event)
        world.apply(event)


def answer_requests(world, refusal=None):
    for request in world.rows(REQUESTS):
        twice(world, request, events.RequestAnswered(request.caller_id, request.caller_version, refusal))


def delivery(offset):
    return Delivery("topic", 0, offset, 5, b"{}")


@scenario()
def submissions(world):
    twice(world, events.Submitted(A, WORK, "[]", metadata={"a": "b"}, idempotency_key="key"))
    for ffqn, params in [(FLOW, "[]"), (WORK, "[1]"), (ASK, "[]"), ("t:c/a.missing", "[]")]:
        world.apply(events.Submitted(A, ffqn, params))
        start(world, ffqn, params, delivery=delivery(1))
    twice(world, events.Submitted(f"{A}.g:1_1", WORK, "[]", delivery=delivery(2)))
    world.apply(events.Submitted(B, "t:c/a.new", "[]", delivery=delivery(3)))
    deploy(world, Function("t:c/a.new", "external", Signature(), "c", "d"))
    for offset in (3, 4):
        world.apply(events.Submitted(B, "t:c/a.new", "[]", delivery=delivery(offset)))
    for when in (HOUR, When(at_ms=-5), When(at_ms=world.now_ms + 1), When(in_ms=2**80), When(in_ms=0)):
        start(world, when=when, paused=when == HOUR)
    for limit in (1, 2):
        start(world, value_limit=limit)
    for back_ms in (999, 1, 1, 5000):
        world.now_ms -= back_ms
        start(world)
    for through in (0, 1, 1, 4, 5, 6, 99):
        world.apply(events.Published("dead-letters", through))
    world.apply(events.Published("results", 1))
    twice(world, events.Activated(1, "Dep_old", FUNCTIONS))


@scenario()
def a_clock_that_steps_back(world):
    for back_ms in (1000, 1000, 1000, 999, DAY_MS):  # Three times, to meet each partition's remainder.
        world.now_ms += DAY_MS + 1
        run = start(world)
        world.now_ms -= back_ms
        start(world)
        world.apply(events.PauseRequested(run))
        world.now_ms += back_ms


@scenario()
def values(world):
    for number, (type_text, texts) in enumerate(samples.VALUES.items()):
        takes = Function(WORK, "activity", Signature((Param("it", type_text),)), "c", "d")
        deploy(world, takes, Function(ASK, "stub", Signature(ok=type_text, err="string"), "c", "d"))
        run = start(world, value_limit=samples.VALUE_LIMIT)
        world.decide(run, SET, *(replace(STUB, number=n) for n in range(1, len(texts) + 1)))
        for place, text in enumerate(texts, 1):
            world.apply(events.StubAnswered(f"{run}.g:1_{place}", "ok", text))
            world.apply(events.Submitted(new_id(world), WORK, f"[{text}]", samples.VALUE_LIMIT))
            world.apply(events.Submitted(ids.derived_id(b"same", bytes([number])), WORK, f"[{text}]"))
    for params in ("{}", "[]", "[1,2]"):
        start(world, WORK, params)
    deploy(world, replace(takes, signature=Signature((Param("a", "u8"), Param("b", "u8")))))
    for params in ("[]", "[1,-1]"):
        start(world, WORK, params)


@scenario(LOST_ATTEMPTS=19)
def attempts(world):
    errors = "variant { permanent-no, again(string), execution-failed }"
    deploy(world, Function(WORK, "activity", Signature(err=errors), "c", "d", max_retries=4))
    run, trace = start(world, WORK), HttpTrace(1, "GET", "/", 2, 200)
    again = Err(f'{{"again":"permanent{"x" * 1100}"}}', errors)
    crashes = [events.Crashed(Failure("uncategorized", *texts)) for texts in ([], ["reason", "detail"])]
    for ending in (events.Returned(again), events.TimedOut(), *crashes, events.Returned(again)):
        attempt(world, run, ending, traces=(trace,), lines=(LINE, StreamChunk("stderr", b"\xff")))
    attempt(world, start(world, WORK), events.Returned(Err('"permanent_no"', errors)))
    attempt(world, start(world, WORK), events.Returned(Failure("uncategorized")))
    run = start(world, WORK)
    attempt(world, run, events.Interrupted("stopped"))
    for _ in range(20):
        attempt(world, run, events.Interrupted("gone", lost=True))
    for backoff_ms in (DAY_MS - 1, DAY_MS + 1):
        slow = Function(WORK, "activity", Signature(err="string"), "c", "d", retry_backoff_ms=backoff_ms)
        deploy(world, slow)
        run = start(world, WORK)
        for _ in range(2):
            attempt(world, run, events.Returned(Err('"permanent"', "string")))
    run = start(world, WORK)
    twice(world, events.AttemptStarted(run, 0, RUN), events.PauseRequested(run))
    for first_line, count in [(0, 1), (0, 3), (3, 0), (9, 0), (3, 1), (7, 1), (7, 1)]:
        world.apply(events.AttemptLogged(run, RUN.run_id, first_line, (LINE,) * count))
    twice(world, events.CancelRequested(run), events.PauseRequested(run), events.AttemptStarted(run, 0, RUN))
    twice(world, events.AttemptEnded(run, RUN.run_id, events.TimedOut(), traces=(trace,)))
    twice(world, events.CancelRequested(run), events.PauseRequested(run))


@scenario(UNCONSUMED_MEMBERS=2, TREE_DEPTH=2)
def decisions(world):
    sleep, refused = DelayRequest("g:1", 1, HOUR), replace(STUB, refusal=NO)
    for commands in [
        [SET],
        [JoinSetCreate("n:a.b")],
        [JoinSetCreate("n:" + "x" * 4094), ChildRequest("n:" + "x" * 4094, 1, ASK, "[]")],
        [JoinSetCreate("n:" + "x" * 4063), ChildRequest("n:" + "x" * 4063, 1, ASK, "[]")],
        [JoinNext("g:2")],
        [JoinNext("g:1")],
        [replace(STUB, number=2)],
        [replace(STUB, ffqn="t:c/a.missing")],
        [replace(STUB, params="[1]")],
        [replace(sleep, number=2)],
        [refused, replace(STUB, number=2), sleep, replace(STUB, number=3), replace(sleep, number=2)],
        [STUB, *(replace(STUB, number=number) for number in (2, 3, 4))],
        [STUB, history.JoinNextTry("g:1", "pending"), history.JoinNextTry("g:1", "found")],
        [replace(sleep, when=NOW), history.JoinNextTry("g:1", "found"), history.JoinNextTooMany("g:1")],
        [replace(sleep, when=NOW), JoinNext("g:1", closing=True), LINE],
        [STUB, JoinNext("g:1"), LINE],
        [Schedule(f"{B}.g:1_1", WORK, "[]", NOW)],
        [Schedule(B, ASK, "[]", NOW)],
        [Schedule(B, ASK, "[]", NOW, NO), history.StubAnswer("x", "ok", "1", NO)],
        [history.StubAnswer("nonsense", "ok", "1")],
        [LINE, history.Persist("random_u64", "7", "7", "7"), history.Persist("execution_id", B)],
    ]:
        world.decide(start(world), SET, *commands)
    world.decide(start(world), SET, STUB, JoinNext("g:1"), result=DONE)
    run = start(world)
    world.decide(run, SET, STUB, CloseJoinSet("g:1"))
    world.decide(run, replace(STUB, number=2))
    run = start(world)
    for depth in range(3):
        world.decide(run + ".g:1_1" * depth, SET, replace(STUB, ffqn=FLOW))
    run = start(world)
    twice(world, events.AttemptStarted(run, 1, RUN), events.AttemptStarted(run, 0, RUN))
    world.apply(events.AttemptStarted(run, 1, RUN))
    world.apply(events.AttemptLogged(run, RUN.run_id, 0, (LINE,)))
    world.apply(events.AttemptEnded(run, RUN.run_id, events.TimedOut()))
    world.now_ms += 1000
    for wait_ms in (0, 40_000, 29_999, 1):
        world.now_ms += wait_ms
        twice(world, world.decision(run))
    world.apply(replace(world.decision(run), run=Run("Exr_2", "Run_2")))
    world.apply(replace(world.decision(run), previous="other"))
    world.apply(events.AttemptStarted(start(world, when=HOUR), 0, RUN))


@scenario()
def stubs_and_requests(world):
    run, other = start(world, value_limit=4), start(world)
    world.decide(run, SET, STUB, ChildRequest("g:1", 2, WORK, "[]"), replace(STUB, number=3))
    world.apply(events.CancelRequested(f"{run}.g:1_3"))
    answers = [(run, "ok", "1"), *((f"{run}.g:1_{number}", "ok", "1") for number in (2, 3, 9))]
    answers += [(f"{run}.g:1_1", *each) for each in [("err", "1"), ("ok", "x"), ("ok", "12345")]]
    answers += [(f"{run}.g:1_1", *each) for each in [("err", "null"), ("err", "null"), ("ok", "1")]]
    for answer in answers:
        world.decide(run, LINE, history.StubAnswer(*answer))
        world.decide(other, LINE, history.StubAnswer(*answer))
        world.apply(events.UpgradeRequested(other, world.execution(other).head, "Dep_1"))
        answer_requests(world, NO)
    tiny = start(world, value_limit=3)
    world.decide(tiny, SET, STUB)
    twice(world, *(events.StubAnswered(f"{tiny}.g:1_1", *each) for each in [("err", "null"), ("ok", "123")]))
    for when in (HOUR, When(at_ms=world.now_ms + 50), NOW):
        world.decide(start(world), Schedule(new_id(world), WORK, "[]", when), result=DONE)
    world.apply(replace(world.rows(REQUESTS)[0], deployment_id="Dep_unknown"))
    answer_requests(world)


def closing(world, members):
    run = start(world)
    stubs = [replace(STUB, number=number) for number in range(1, members + 1)]
    world.decide(run, SET, *stubs, result=DONE)
    while world.apply(events.CloseContinued(run)).succeeded:
        pass


@scenario()
def a_close_of_real_size(world):
    closing(world, 257)


@scenario(CLOSE_STEPS=2)
def closes_in_steps(world):
    closing(world, 3)
    run, second = start(world), JoinSetCreate("g:2")
    children = [
        ChildRequest("g:1", n, ffqn, "[]") for n, ffqn in enumerate([WORK, FLOW, CANCELLABLE, ASK], 1)
    ]
    delays = [DelayRequest("g:1", number, when) for number, when in enumerate([HOUR, NOW, HOUR], 1)]
    refused = replace(STUB, number=5, refusal=NO)
    world.decide(run, SET, delays[0], *children[:2], *delays[1:], *children[2:], refused, second)
    world.apply(events.AttemptStarted(f"{run}.g:1_1", 0, RUN))
    world.apply(events.CancelRequested(f"{run}.g:1_1"))
    world.apply(events.StubAnswered(f"{run}.g:1_4", "ok", "1"))
    world.apply(events.CancelRequested(f"{run}.g:1_2"))
    world.apply(events.PauseRequested(ids.delay_id(run, "g:1", 1)))
    world.decide(run, LINE, CloseJoinSet("g:1"))
    world.apply(events.UpgradeRequested(run, world.execution(run).head, "Dep_1"))
    world.apply(events.PauseRequested(run))
    world.apply(events.Advanced(run, world.execution(run).version, world.decision(run, CloseJoinSet("g:1"))))
    world.apply(events.UnpauseRequested(run))
    for commands in ([CloseJoinSet("g:1"), second], [second]):
        closer = start(world)
        world.decide(closer, SET, STUB, CloseJoinSet("g:1"))
        world.apply(events.PauseRequested(closer))
        world.apply(
            events.Advanced(closer, world.execution(closer).version, world.decision(closer, *commands))
        )
    while world.apply(events.CloseContinued(run)).succeeded:
        pass
    world.apply(events.UpgradeRequested(run, world.execution(run).head, "Dep_1"))
    world.apply(events.CancelRequested(run))
    world.apply(events.AttemptEnded(f"{run}.g:1_1", RUN.run_id, events.TimedOut()))
    world.decide(f"{run}.g:1_2", result=Err())
    while world.apply(events.CloseContinued(run)).succeeded:
        pass


@scenario()
def operators(world):
    run = start(world)
    world.now_ms += 1
    world.decide(run, SET, DelayRequest("g:1", 1, When(in_ms=10)), DelayRequest("g:1", 2, HOUR))
    kinds = events.PauseRequested, events.UnpauseRequested, events.TimerFired
    first, second = (row.id for row in world.rows(DELAYS))
    for wait_ms in (9, 1, 0):
        world.now_ms += wait_ms
        twice(world, *(kind(first) for kind in kinds))
    twice(world, events.CancelRequested(first), events.CancelRequested(second), events.CloseContinued(first))
    twice(world, *(kind(run) for kind in kinds), events.CancelRequested(A), events.TimerFired(A))
    world.apply(events.PauseRequested(run))
    world.apply(events.CancelRequested(run))
    world.apply(events.TimerFired(start(world, when=When(in_ms=1))))


@scenario()
def upgrades(world):
    flow = next(each for each in FUNCTIONS if each.ffqn == CANCELLABLE)
    other = replace(flow, component_digest="other", locking_strategy="auto")
    for function in [
        replace(flow, locking_strategy="auto"),
        replace(other, locking_strategy="by_ffqns"),
        replace(other, locking_strategy="by_component_digest"),
        replace(other, kind="activity"),
        replace(other, signature=Signature((Param("a", "u8"), Param("b", "u8")), None, "string")),
        replace(other, locking_strategy="by_ffqns", signature=Signature()),
        replace(other, signature=Signature(ok="u8", err="string")),
        other,
    ]:
        deploy(world)
        runs = [start(world) for _ in range(5)]
        world.decide(runs[4], LINE)
        newer = deploy(world, function)
        twice(world, events.UpgradeTried(runs[0], "", newer), events.UpgradeTried(runs[1], "", newer, "no"))
        twice(world, events.UpgradeRequested(runs[2], "", newer, function is other))
        world.apply(events.UpgradeTried(runs[4], world.execution(runs[4]).head, newer))
        world.apply(events.UpgradeTried(runs[3], "other", newer))
        world.apply(events.UpgradeTried(runs[3], "", "Dep_1"))
        world.decide(runs[3], SET, replace(STUB, ffqn=CANCELLABLE))
        world.apply(replace(world.decision(runs[4]), deployment_id=newer))
    world.apply(events.UpgradeRequested(runs[1], "other", newer))
    world.apply(events.UpgradeRequested(runs[1], "", "Dep_unknown"))
    world.apply(events.UpgradeRequested(start(world, WORK), "", newer))


@scenario()
def advances(world):
    def advance(run, *commands, result=None, paused_ids=(), **more):
        decision = replace(world.decision(run, *commands, result=result), **more)
        twice(world, events.Advanced(run, world.execution(run).version, decision, paused_ids))

    runs = [start(world, paused=True) for _ in range(7)]
    world.apply(activation(2))
    advance(start(world), SET)
    advance(runs[0], SET, previous="other")
    advance(runs[0], SET, deployment_id="Dep_unknown")
    held = (f"{runs[0]}.g:1_1", ids.delay_id(runs[0], "g:1", 1), A, C, runs[1], f"{runs[0]}.g:9_9")
    steps = [Schedule(each, WORK, "[]", NOW) for each in (A, B, C)]
    advance(runs[0], steps[0], SET, STUB, DelayRequest("g:1", 1, HOUR), *steps[1:], paused_ids=held)
    answer_requests(world)
    advance(runs[0], JoinNext("g:1"))
    advance(runs[0], LINE)
    advance(runs[1], result=Failure("nondeterminism_detected"), deployment_id="Dep_2")
    advance(runs[2], SET, result=Failure("nondeterminism_detected"), deployment_id="Dep_2")
    advance(runs[3], SET, replace(STUB, ffqn=FLOW), result=DONE, deployment_id="Dep_2")
    advance(runs[3], LINE)
    advance(runs[4], history.StubAnswer(f"{A}.g:1_1", "ok", "1"))
    advance(runs[4], LINE)
    advance(runs[5], SET, STUB, CloseJoinSet("g:1"))
    advance(runs[6], Schedule(C, WORK, "[]", NOW))
    advance(runs[6], Schedule(C, WORK, "[]", NOW), LINE, paused_ids=(C,))


@scenario()
def webhooks(world):
    def report(number, ask=None, result=None, hook=A, handler=HANDLER):
        twice(world, events.WebhookReported(hook, number, handler, (LINE,), ask, result))

    call = ChildRequest("o:1", 1, WORK, "[]")
    report(1, hook=f"{A}.g:1_1")
    report(1, hook=start(world))
    report(2)
    report(1, call)
    report(2, handler=replace(HANDLER, run=Run("Exr_2", "Run_2")))
    for ask in [
        call,
        replace(call, join_set="o:2", number=2),
        replace(call, join_set="n:" + "x" * 4090),
        replace(call, join_set="o:2", ffqn="t:c/a.missing"),
        replace(call, join_set="o:2", params="[1]"),
        Schedule("E_1", WORK, "[]", NOW),
        Schedule(C, ASK, "[]", NOW),
        Schedule(C, WORK, "[]", HOUR),
    ]:
        report(2, ask)
    twice(world, events.CancelRequested(A), events.PauseRequested(A), events.AttemptStarted(A, 0, RUN))
    world.apply(events.Submitted(A, "wasi:http/incoming-handler.handle", "[]"))
    report(3, result=Ok())
    report(4)
    attempt(world, f"{A}.o:1_1", events.Returned(DONE))
    answer_requests(world)
    report(1, hook=B)
    twice(world, events.AttemptEnded(B, RUN.run_id, events.Interrupted("gone")))


def local_crons(count, name="job", params="[]"):
    entries = (Cron(name, WORK, params, "@hourly", f"sha256:{name}{number}") for number in range(99))
    return [each for each in entries if ids.partition_of(crons.driver_id(each), 3) == 1][:count]


def fire(world, cron, next_ms, after_ms=0):
    driver = world.execution(crons.driver_id(cron))
    world.apply(events.TimerFired(driver.id))
    twice(world, events.CronFired(driver.id, driver.version, next_ms, 100, after_ms))


@scenario()
def cron_entries(world):
    (job, edited, third), [bad] = local_crons(3), local_crons(1, "bad", "[1]")
    driver, elsewhere = crons.driver_id(job), [replace(job, name=n, digest=n) for n in "abcd"]

    def deploy_crons(*entries):
        first_ms = {"job": world.now_ms // 1000 * 1000 + 1000}
        deploy(world, crons=entries, activated_ms=world.now_ms, first_occurrences_ms=first_ms)

    deploy_crons(job, bad, *elsewhere)
    world.apply(events.CancelRequested(driver))
    world.apply(events.Submitted(driver, f"obelisk-cron-{WORK}", "[]"))
    fire(world, job, None)
    fire(world, bad, None)
    deploy_crons(job, bad)
    world.now_ms += 1000
    fire(world, job, world.now_ms + 1000, world.now_ms + 5)
    answer_requests(world)
    deploy_crons()
    world.now_ms += 1000
    fire(world, job, None)
    deploy_crons(job, bad)
    world.now_ms += 1000
    fire(world, job, world.now_ms + 5000)
    deploy_crons()
    deploy(world, crons=(job,), activated_ms=7, first_occurrences_ms={"job": world.now_ms})
    answer_requests(world)
    world.apply(events.PauseRequested(driver))
    deploy_crons(edited)
    deploy_crons(third)
    deploy_crons(edited)
    world.now_ms += 1000
    fire(world, edited, world.now_ms + 1000)
    for request in world.rows(REQUESTS):
        world.apply(request)
    answer_requests(world, NO)
    deploy_crons(job)
    answer_requests(world)
    world.apply(events.Activated(2, "Dep_late", FUNCTIONS, (third, local_crons(4)[3])))


@scenario(since=2, EARLY_ANSWERS=2)
def early_answers(world):
    def answer(stub, value="1"):
        twice(world, events.StubAnswered(stub, "ok", value, delivery(len(world.inbox))))

    run = start(world)
    for value in "123":
        answer(f"{run}.g:1_1", value)
    for stub in (f"{run}.g:1_2", f"{run}.g:1_3.g:1_1", f"{A}.o:1_1", f"{start(world, WORK)}.g:1_1"):
        answer(stub)
    world.decide(run, SET, STUB, replace(STUB, number=2, refusal=NO))
    answer(f"{run}.g:1_3")
    twice(world, *(events.TimerFired(f"{run}.g:1_{number}") for number in (2, 3)))
    world.decide(run, CloseJoinSet("g:1"))
    world.apply(events.TimerFired(f"{run}.g:1_3.g:1_1"))
    world.apply(events.WebhookReported(A, 1, HANDLER, ask=ChildRequest("o:1", 1, ASK, "[]")))
    answer(f"{A}.o:2_1")
    world.apply(events.WebhookReported(A, 2, HANDLER, result=Ok()))
    answer(f"{A}.o:3_1")
    world.decide(run, JoinSetCreate("g:2"), ChildRequest("g:2", 1, FLOW, "[]"), result=DONE)
    answer(f"{run}.g:3_1")
    for _ in range(2):
        answer(f"{B}.g:1_1")
        world.now_ms += 1
    for wait_ms in (DAY_MS - 3, 1, 1):
        world.now_ms += wait_ms
        world.apply(events.TimerFired(f"{B}.g:1_1"))


@scenario(since=2)
def clocks(world):
    true_ms, [job] = world.now_ms, local_crons(1)
    world.now_ms += DAY_MS
    deploy(world, crons=(job,), activated_ms=world.now_ms, first_occurrences_ms={"job": world.now_ms + 9})
    run, later, retried = start(world), start(world, when=HOUR), start(world, WORK)
    attempt(world, retried, events.TimedOut())
    world.now_ms += 1
    world.decide(run, LINE, SET, DelayRequest("g:1", 1, HOUR), DelayRequest("g:1", 2, When(at_ms=LATEST_MS)))
    world.now_ms += 1
    world.decide(run)
    ahead_ms, driver = world.now_ms, world.execution(crons.driver_id(job))
    resets = [events.TimerReset(row.id, row.set_us) for row in world.rows(DELAYS)]
    resets += [events.TimerReset(each, world.execution(each).timer_set_us) for each in (later, retried, run)]
    resets += [events.TimerReset(driver.id, driver.timer_set_us, true_ms + 60_000, true_ms + 5)]
    world.apply(resets[0])
    for world.now_ms in (ahead_ms - limits.CLOCK_SLACK_MS, ahead_ms - limits.CLOCK_SLACK_MS - 1):
        twice(world, events.ClockCorrected())
    world.now_ms = true_ms
    world.apply(replace(resets[0], set_us=resets[0].set_us + 1))
    twice(world, *resets)
    world.decide(run, LINE)


@scenario(since=2)
def copies(world):
    actions = [
        events.CancelRequested(A),
        events.StubAnswered(f"{A}.g:1_1", "ok", "1"),
        events.Submitted(A, "t:c/a.missing", "[]"),
        events.Submitted(A, CANCELLABLE, "[]"),
        events.PauseRequested(A),
        events.UnpauseRequested(A),
    ]
    for _ in range(2):
        for number, action in enumerate(actions):
            world.apply(replace(action, action_id=str(number)))
        world.decide(A, SET, STUB)


@scenario(HTTP_TRACES=7, HTTP_TRACE_CHARS=3, FAILURE_TEXT_CHARS=50, LOG_LINE_CHARS=3)
def reports(world):
    long = "x" * 51
    traces = [HttpTrace(0, "PATCH", "/long", LATEST_US, "refused"), HttpTrace(LATEST_US + 1, "GET", "/")]
    traces += [HttpTrace(1, "GET", "/", -1), *(HttpTrace(1, "GET", "/", 2, s) for s in (-1, 0, 999, 1000, 1))]
    attempt(world, start(world, WORK), events.Returned(DONE), traces=tuple(traces), lines=(LINE,))
    for ending in (events.Crashed(Failure("uncategorized", long, long)), events.Interrupted(long)):
        attempt(world, start(world, WORK), ending)
    wrong = [Ok("{", "u32"), Ok("-1", "u32"), Ok("1", "u8"), Err("1"), Err("null", "u8"), Ok("1234", "u32")]
    for result in (*wrong, Ok("123", "u32"), Failure("cancelled", long)):
        attempt(world, start(world, WORK, value_limit=3), events.Returned(result))
    world.decide(start(world), result=wrong[0])
    world.apply(events.WebhookReported(A, 1, HANDLER, result=DONE))
    most = str(2**64 - 1)
    draws = [("random_u64", *each) for each in [(most, "0", most), ("0", "0", str(2**64)), ("²", "0", "9")]]
    draws += [("random_u64", *each) for each in [("1", "2", "3"), ("4", "2", "3"), ("1", "x", "3")]]
    draws += [("random_string", text, "1", "3") for text in ("", "a", "abc")] + [("execution_id", "E_1")]
    draws += [("random_u64", "0" * 21, "0", "1")]
    for draw in draws:
        world.decide(start(world), history.Persist(*draw))
    for when in (When(in_ms=-1), When(at_ms=0), When(at_ms=LATEST_MS), When(in_ms=LATEST_MS + 1)):
        world.decide(start(world), SET, DelayRequest("g:1", 1, when))
        world.decide(start(world), Schedule(B, WORK, "[]", when))
    world.decide(start(world), JoinSetCreate(long))
    run = start(world)
    world.apply(activation(2))
    world.apply(events.UpgradeTried(run, "", "Dep_2", long))


@scenario(since=2)
def malformed_events(world):
    request = events.ScheduleRequested(A, B, 1, "Dep_1", WORK, "[]", 0, 100)
    for number in (-1, 0, LATEST_MS, LATEST_MS + 1, 2**53, 2**53 + 1, LATEST_US + 1, 2**63 - 1, 2**63):
        for event in [
            events.AttemptLogged(A, "Run_1", number, ()),
            events.Submitted(A, ASK, "[]", number),
            events.Submitted(A, ASK, "[]", delivery=delivery(-number)),
            events.StubAnswered(A, "ok", "1", delivery(number)),
            *(
                replace(request, ffqn="", **{name: number})
                for name in ("scheduled_us", "set_us", "value_limit")
            ),
            events.CronFired(A, 0, None, number),
            events.CronFired(A, 0, None, 1, number),
            events.TimerReset(A, 0, None, number),
            events.RequestAnswered(A, number),
            events.WebhookReported(A, 2, replace(HANDLER, value_limit=number)),
        ]:
            world.apply(event)
    twice(world, replace(request, id="E_1"), replace(request, params="{"))
    for ask in (
        replace(STUB, refusal=NO),
        replace(STUB, join_set="o:1_1.o:2"),
        Schedule(B, WORK, "[]", When(-1)),
    ):
        world.apply(events.WebhookReported(A, 1, HANDLER, ask=ask))
    world.apply(events.Advanced(A, 0, events.Decided(A, "", "d", RUN, "Dep_1"), (f"{B}.g:1_1",)))


def _at_random(seed, makers):
    def fill(world):
        random = Random(seed)
        for run in (A, B):
            world.apply(events.Submitted(run, CANCELLABLE, "[]"))
        for _ in range(60):
            world.apply(random.choice(makers)(world, random))

    return fill


SCENARIOS |= {f"story_{seed}": (_at_random(seed, [next_event]), 1, {}) for seed in range(4)}
SCENARIOS["arbitrary_events"] = _at_random(0, [next_event, arbitrary_event]), 2, {}


@scenario(since=2)
def function_pauses(world):
    begun, marked, new, work = start(world, FLOW), start(world, FLOW), start(world, FLOW), start(world, WORK)
    world.decide(begun, SET)
    world.apply(events.AttemptStarted(marked, 0, RUN))
    pauses = [(5, True, ()), (4, False, ()), (6, True, (WORK,)), (7, False, (WORK,)), (8, False, ())]
    for offset, by_default, exceptions in pauses:
        twice(world, events.FunctionsPaused(offset, by_default, exceptions))
        world.apply(events.AttemptStarted(new, 0, RUN))
        for workflow in (begun, marked, new):
            world.decide(workflow, LINE)
        attempt(world, work, events.Interrupted("stopped"))


@scenario(since=2)
def upgrade_under_a_function_pause(world):
    run = start(world)
    world.apply(events.FunctionsPaused(5, True, ()))
    world.apply(events.UpgradeRequested(run, "", deploy(world)))
    world.decide(run, LINE)
