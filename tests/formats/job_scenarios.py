"""The recorded inboxes of bulk jobs."""

from tekhen.formats import events, ids
from tekhen.formats.events import Cut, JobTarget, Verdict, VerdictCode
from tekhen.formats.jobs import JobFilter, JobSpec, Reason, Tally
from tekhen.formats.values import Err
from tests.formats.fold.world import FLOW
from tests.formats.scenarios import SET, STUB, A, B, scenario, start, twice

JOB, OTHER = (f"Job_{each[2:]}" for each in (A, B))


def list_ids(world, job_id, action, *pages):
    twice(world, events.JobListingBegan(job_id, action, 1))
    position = 0
    for page in pages:
        twice(world, events.JobListed(job_id, 1, position, tuple(page)))
        position += len(page)


def acted(job_id, position, *targets):
    return events.JobActed(
        job_id, position, tuple(JobTarget(each) if isinstance(each, str) else each for each in targets)
    )


@scenario(since=2, JOB_REASONS=2)
def job_at_home(world):
    spec = JobSpec("pause", JobFilter(function=FLOW), per_second=0.5)
    twice(world, events.JobStopRequested(JOB), events.JobCreated("Job_1", spec))
    world.apply(events.JobCreated(JOB, JobSpec("pause", JobFilter(), per_second=0)))
    world.apply(events.JobCreated(JOB, JobSpec("pause", JobFilter(created_to_us=2**62 + 1))))
    twice(world, events.JobCreated(JOB, spec), events.JobCreated(OTHER, spec), events.JobStopRequested(OTHER))
    for partition, tally in [(-1, Tally(1)), (3, Tally(1)), (0, Tally(-1)), (0, Tally(1, 2**64))]:
        world.apply(events.JobReported(JOB, partition, tally))
    for done, is_closed in [(0, False), (2, False), (1, False), (2, True), (3, True)]:
        world.now_ms += 5
        for partition in range(3):
            reasons = {"shared": Reason(1, A), f"own {partition}": Reason(2, B)} if done else {}
            twice(world, events.JobReported(JOB, partition, Tally(5 + partition, done, reasons, is_closed)))
    world.apply(events.JobStopRequested(JOB))


@scenario(since=2, JOB_PAGE_IDS=3, JOB_BATCH_IDS=2, JOB_PAGES_REMOVED=1)
def job_listed_twice(world):
    runs = [start(world) for _ in range(6)]
    world.apply(events.JobListed(JOB, 0, 0, ()))
    world.apply(acted(JOB, 0, runs[0]))
    list_ids(world, JOB, "pause", runs[:3], runs[3:])
    world.apply(acted(JOB, 0, runs[0]))
    twice(world, events.JobListingBegan(JOB, "pause", 3), events.JobListingBegan(JOB, "pause", 2))
    for listing, page in [(1, runs[:1]), (2, runs[:4]), (2, ["E_1"]), (2, runs[3:]), (2, runs[:3])]:
        world.apply(events.JobListed(JOB, listing, 0, tuple(page)))
    twice(world, events.JobListed(JOB, 2, 3, ()), events.JobListingBegan(JOB, "pause", 3))
    world.apply(events.PauseRequested(runs[4]))
    for position, targets in [
        (0, []),
        (0, runs[3:]),
        (0, runs[:1]),
        (0, runs[3:5]),
        (2, runs[5:]),
        (3, runs[:1]),
    ]:
        twice(world, acted(JOB, position, *targets))
    twice(world, events.JobClosed(JOB), events.JobClosed(JOB), events.JobClosed(OTHER))
    list_ids(world, OTHER, "pause", runs[:1])


@scenario(since=2, JOB_REASON_CHARS=60)
def job_of_each_action(world):
    for number, action in enumerate(("unpause", "cancel", "terminate", "retry")):
        job_id = f"Job_{ids.derived_id(action.encode())[2:]}"
        runs = [start(world, paused=True), start(world, FLOW), start(world, FLOW), start(world)]
        world.decide(runs[1], SET, STUB)
        world.decide(runs[2], result=Err())
        world.decide(runs[3], result=Err())
        runs += [f"{runs[1]}.g:1_1", A]
        list_ids(world, job_id, action, runs)
        targets = [JobTarget(run, (Cut(run, 1),) if number == 3 else ()) for run in runs]
        targets[3] = JobTarget(runs[3], verdict=Verdict(VerdictCode.REPEATED))
        targets[5] = JobTarget(A, verdict=Verdict(VerdictCode.FORBIDDEN, f"{A} needs {B} " + "long " * 20))
        twice(world, acted(job_id, 0, *targets[:5]))
        world.apply(acted(job_id, 5, targets[5]))
        twice(world, events.JobClosed(job_id))
