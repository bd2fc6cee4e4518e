"""Starts may run ahead of a worker's slots. Code never does."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats.events import Interrupted, TimedOut
from tekhen.protocol.offers import Offer
from tekhen.worker import slots as slots_module
from tekhen.worker.slots import Slots
from tests.simulation.loop import VirtualLoop


def simulate(size, durations_s, monkeypatch):
    """Offers one attempt of function `ffqn` for each (ffqn, duration). A start takes 10 ms."""
    loop, slots = VirtualLoop(), Slots(v8=size, process=None)
    monkeypatch.setattr(slots_module, "time", type("Time", (), {"monotonic": loop.time}))
    running, most_running, endings, ended_s = 0, 0, {}, {}

    async def code(duration_s):
        nonlocal running, most_running
        running += 1
        most_running = max(most_running, running)
        await asyncio.sleep(duration_s)
        running -= 1
        return TimedOut()

    async def attempt(slot, tasks):
        number = slot.offer.version
        await asyncio.sleep(0.01)
        endings[number] = await slots.in_turn(slot, lambda: code(durations_s[number][1]))
        ended_s[number] = loop.time()
        slots.free(slot)
        fill(tasks)

    def fill(tasks):
        for slot in slots.fill():
            tasks.create_task(attempt(slot, tasks))

    async def main():
        async with asyncio.TaskGroup() as tasks:
            for number, (ffqn, _) in enumerate(durations_s):
                slots.add(Offer(str(number), number, ffqn))
            fill(tasks)

    loop.run_until_complete(main())
    loop.close()
    return most_running, [endings[number] for number in range(len(durations_s))], ended_s


def test_no_more_code_runs_than_there_are_slots(monkeypatch):
    attempts = st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from([0.001, 0.001, 0.2, 5])), max_size=40
    )

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 3), attempts)
    def check(size, durations_s):
        most_running, endings, _ = simulate(size, durations_s, monkeypatch)
        assert most_running <= size
        assert len(endings) == len(durations_s)

    check()


def test_brief_attempts_share_the_wait_for_their_starts(monkeypatch):
    _, _, ended_s = simulate(1, [("a", 0.001)] * 41, monkeypatch)
    assert max(ended_s.values()) < 41 * 0.011 / 3


def test_a_flood_of_brief_attempts_does_not_keep_out_another_function(monkeypatch):
    _, _, ended_s = simulate(1, [("a", 0.001)] * 400 + [("b", 0.1)] * 2, monkeypatch)
    assert ended_s[401] < ended_s[100]


async def test_an_attempt_that_was_cut_short_does_not_make_its_function_brief():
    slots = Slots(v8=1, process=None)
    slot = slots.take_now(Offer("1", 0, "a"))
    await slots.in_turn(slot, lambda: asyncio.sleep(0, Interrupted("cancelled")))
    slots.free(slot)
    assert slots.take_now(Offer("2", 0, "a")) and not slots.has_room


def test_attempts_behind_one_that_turned_out_long_are_handed_back_and_no_more_are_started(monkeypatch):
    _, endings, ended_s = simulate(1, [("a", 0.001), ("a", 60), *[("a", 0.001)] * 10], monkeypatch)
    handed_back = Interrupted("its worker had no room for it")
    assert endings == [TimedOut()] * 2 + [handed_back] * 3 + [TimedOut()] * 7
    assert ended_s[4] < 2 < 60 < ended_s[5]
