import asyncio
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.scheduling.round_robin import RoundRobin
from tekhen.scheduling.scheduler import Scheduler
from tests.simulation.loop import VirtualLoop

ACTIONS = st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.integers(1, 50)), max_size=12)


@settings(derandomize=True, deadline=None, database=None)
@given(ACTIONS)
def test_a_callback_runs_once_at_its_earliest_deadline_unless_it_is_cancelled(actions):
    loop, ran, expected = VirtualLoop(), [], {}
    callbacks = {name: lambda name=name: ran.append((name, round(loop.time()))) for name in "abc"}

    async def serve():
        scheduler = Scheduler()
        for name, delay_s in actions:
            if delay_s is None:
                scheduler.cancel(callbacks[name])
                expected.pop(name, None)
            else:
                scheduler.call_within(delay_s, callbacks[name])
                expected[name] = min(delay_s, expected.get(name, delay_s))
        loop.call_later(60, scheduler.wake)
        while loop.time() < 59:
            await scheduler.wait()
            scheduler.run_pending()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", loop.time)
        loop.run_until_complete(serve())
    loop.close()
    assert sorted(ran) == sorted(expected.items())


async def test_a_loop_that_always_has_work_lets_other_tasks_run():
    scheduler, other = Scheduler(), asyncio.create_task(asyncio.sleep(0))
    for _ in range(3):
        scheduler.wake()
        await scheduler.wait()
    assert other.done()


def test_queues_take_turns_and_one_that_is_not_ready_keeps_its_place():
    queues = RoundRobin(most_per_queue=2)
    for item in ("a1", "a2", "a3", "b1", "b2", "c1"):
        queues.put(item[0], item, item)
    assert queues.take(lambda name: name != "a") == "b1"
    assert list(iter(queues.take, None)) == ["a2", "c1", "b2", "a3"]
