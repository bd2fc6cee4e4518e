from tekhen.formats import events
from tekhen.formats.jobs import JobFilter, JobSpec
from tekhen.protocol.queries import AdvanceJob
from tests.processor.test_losing_a_partition import IDS, node  # noqa: F401

JOB_ID = "Job_" + "0" * 26


async def test_a_run_that_is_cancelled_after_the_listing_is_not_revived(node):  # noqa: F811
    spec = JobSpec("retry", JobFilter(subtree=IDS[0], hide_cancelled=True))

    async def advance(step, is_done):
        while not is_done(tally := await node.processor.ask(0, AdvanceJob(JOB_ID, spec, 2**61, step, 1))):
            pass
        return tally

    assert (await advance("list", lambda tally: tally.matched is not None)).matched == 1
    assert (await node.processor.propose(events.CancelRequested(IDS[0]))).succeeded
    tally = await advance("act", lambda tally: tally.handled)
    assert (tally.done, list(tally.reasons)) == (0, ["it was cancelled after the job had listed it"])
