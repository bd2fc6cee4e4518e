import asyncio

from tekhen.protocol.renewals import Renewals

ROOT = "E_01JBQ3Y8Z5N6W2K7T4R9M0XVCD"


class Owner:
    partitions = 1

    def __init__(self):
        self.calls = asyncio.Queue()

    async def ask(self, _partition, query):
        answer = asyncio.get_running_loop().create_future()
        self.calls.put_nowait(([run_id for _, run_id in query.runs], answer))
        return await answer


def hold(owner, count):
    renewals = Renewals(owner)
    return [asyncio.create_task(renewals.until_refused(f"{ROOT}.g:1_{n}", str(n))) for n in range(count)]


async def test_many_leases_share_few_calls_and_only_the_refused_stop():
    leases = hold(owner := Owner(), 250)
    calls = sorted([await owner.calls.get() for _ in range(3)], key=lambda call: int(call[0][0]))
    assert [run for runs, _ in calls for run in runs] == [str(n) for n in range(250)]
    calls[2][1].set_result(frozenset({"207"}))
    again, _ = await owner.calls.get()
    assert set(again) == set(calls[2][0]) - {"207"}
    assert [n for n, lease in enumerate(leases) if not lease.cancel()] == [207]


async def test_the_others_go_on_when_the_one_that_sent_their_call_ends():
    first, *others = hold(owner := Owner(), 3)
    assert (await owner.calls.get())[0] == ["0", "1", "2"]
    first.cancel()
    runs, answer = await owner.calls.get()
    assert runs == ["1", "2"]
    answer.set_result(frozenset(runs))
    await asyncio.gather(*others)
