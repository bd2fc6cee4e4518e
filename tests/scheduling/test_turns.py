"""On a clock that moves only by the work that is done."""

import asyncio
import time
from collections import Counter
from contextlib import closing

import pytest

from tekhen.scheduling.turns import Turns
from tests.simulation.loop import VirtualLoop


def share_of_turns(monkeypatch, *, other_work_s, must_pause=True):
    """Of 10 s in which six takers are behind. The other work is done in each pass of the loop."""
    spent = Counter()

    def work(who, seconds):
        spent[who] += seconds
        loop._now += seconds
        return True

    async def take(turns):
        while loop.time() < 10:
            await turns.take(lambda: work("turns", 0.004))

    async def be_busy():
        while other_work_s and loop.time() < 10:
            work("other", other_work_s)
            await asyncio.sleep(0)

    async def run():
        turns = Turns(lambda: must_pause)
        await asyncio.gather(be_busy(), *(take(turns) for _ in range(6)))

    with closing(VirtualLoop()) as loop:
        monkeypatch.setattr(time, "perf_counter", loop.time)
        loop.run_until_complete(run())
        return spent["turns"] / loop.time()


@pytest.mark.parametrize("other_work_s", [0, 0.001, 0.01, 0.03])
def test_turns_neither_crowd_other_work_out_nor_starve_beside_it(monkeypatch, other_work_s):
    assert 0.3 < share_of_turns(monkeypatch, other_work_s=other_work_s) < 0.55


def test_turns_that_need_not_pause_have_all_the_time(monkeypatch):
    assert share_of_turns(monkeypatch, other_work_s=0, must_pause=False) > 0.99
