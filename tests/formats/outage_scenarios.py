"""Scenarios of back-offs, of what an attempt may ask for, and of pausing on failure."""

from msgspec.structs import replace

from tekhen.formats import events
from tekhen.formats.fold.effects import timer_us
from tekhen.formats.history import ChildRequest
from tekhen.formats.values import Err, Failure, Run, When
from tests.formats.fold.world import CANCELLABLE, DAY_MS, FUNCTIONS, WORK, activation
from tests.formats.scenarios import DONE, LINE, SET, deploy, scenario, start

FAILED = events.Returned(Err())


def configured(ffqn, **settings):
    return replace(next(each for each in FUNCTIONS if each.ffqn == ffqn), **settings)


def attempt(world, activity, ending):
    """Lets the activity's wait pass, and runs it once. Returns the next wait in milliseconds, if any."""
    if due_us := timer_us(world.execution(activity)):
        world.now_ms = due_us // 1000 + 1
        world.apply(events.TimerFired(activity))
    run = Run("Exr_1", f"Run_{len(world.inbox)}")
    world.apply(events.AttemptStarted(activity, world.execution(activity).version, run))
    world.apply(events.AttemptEnded(activity, run.run_id, ending))
    row = world.execution(activity)
    return row.scheduled_us // 1000 - world.now_ms if row.phase == "pending" and not row.paused else None


@scenario(since=2)
def configured_backoffs(world):
    for settings in (
        {"retry_backoff_percent": 100},
        {"retry_backoff_percent": 150, "retry_max_backoff_ms": 200},
        {"retry_jitter_percent": 50, "retry_backoff_ms": DAY_MS // 2},
    ):
        deploy(world, configured(WORK, max_retries=None, **settings))
        activity = start(world, WORK)
        for _ in range(4):
            attempt(world, activity, FAILED)


@scenario(since=2)
def skipped_backoffs(world):
    activity = start(world, WORK, when=When(in_ms=10))
    skip = events.RetryNowRequested(activity)
    world.apply(events.RetryNowRequested(start(world)))
    world.apply(skip)
    attempt(world, activity, FAILED)
    for event in (events.PauseRequested(activity), skip, events.UnpauseRequested(activity), skip, skip):
        world.apply(event)
    world.apply(events.AttemptStarted(activity, world.execution(activity).version, Run("Exr_1", "Run_0")))
    world.apply(skip)
    world.apply(events.AttemptEnded(activity, "Run_0", FAILED))
    world.apply(skip)


@scenario(since=2, POSTPONEMENTS=3)
def retry_wishes(world):
    deploy(world, configured(WORK, max_retries=2))
    activity = start(world, WORK)
    for when in (
        When(in_ms=2 * DAY_MS),
        When(at_ms=1),
        When(in_ms=7),
        When(in_ms=7),
        When(in_ms=900),
        When(),
    ):
        attempt(world, activity, events.Returned(Err(), when))
    for result, retry in (
        (Err(), "never"),
        (DONE, When()),
        (Failure("uncategorized"), When()),
        (Err(), When(-1)),
    ):
        attempt(world, start(world, WORK), events.Returned(result, retry))


@scenario(since=2)
def activities_paused_on_failure(world):
    deploy(world, configured(WORK, on_failure="pause"))
    activity = start(world, WORK)
    for ending in (FAILED, events.TimedOut(), events.Crashed(Failure("uncategorized", "r" * 2000, "detail"))):
        attempt(world, activity, ending)
        attempt(world, activity, ending)
        world.apply(events.UnpauseRequested(activity))
    attempt(world, activity, events.Returned(Err(), "never"))


@scenario(since=2)
def workflows_paused_on_a_bug(world):
    def hit_bug(run):
        decision = world.decision(run, LINE, SET, ChildRequest("g:1", 1, WORK, "[]"), result=Err())
        world.apply(replace(decision, bug="TypeError: no\n    at run"))

    hit_bug(start(world))
    deploy(world, configured(CANCELLABLE, on_failure="pause"))
    fixed, cancelled = start(world), start(world)
    hit_bug(cancelled)
    world.apply(events.CancelRequested(cancelled))
    world.apply(activation(100))
    for failure in ("too slow", None):
        if failure is None:
            hit_bug(fixed)
            world.apply(events.UnpauseRequested(fixed))
        world.apply(events.UpgradeTried(fixed, world.execution(fixed).head, "Dep_100", failure))
    world.decide(fixed, result=DONE)
