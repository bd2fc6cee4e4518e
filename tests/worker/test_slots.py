"""Starts may run ahead of a worker's slots. Code never does."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats.events import Interrupted, TimedOut
from tekhen.protocol.offers import Offer
from tekhen.worker.slots import Slots
from tests.worker.harness import play


def simulate(size, durations_s):
    """Offers one attempt of function `ffqn` for each (ffqn, duration). A start takes 10 ms."""

    async def story(harness):
        offered = [harness.offer(duration_s, ffqn=ffqn) for ffqn, duration_s in durations_s]
        await asyncio.sleep(1000)
        ended_s = dict(enumerate(harness.ended_s[each] for each in offered))
        return harness.most_running, [harness.endings[each] for each in offered], ended_s

    return play(story, slots=size, start_s=0.01)


def test_no_more_code_runs_than_there_are_slots():
    attempts = st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from([0.001, 0.001, 0.2, 5])), max_size=40
    )

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 3), attempts)
    def check(size, durations_s):
        most_running, endings, _ = simulate(size, durations_s)
        assert most_running <= size
        assert len(endings) == len(durations_s)

    check()


def test_brief_attempts_share_the_wait_for_their_starts():
    _, _, ended_s = simulate(1, [("a", 0.001)] * 41)
    assert max(ended_s.values()) < 41 * 0.011 / 3


def test_a_flood_of_brief_attempts_does_not_keep_out_another_function():
    _, _, ended_s = simulate(1, [("a", 0.001)] * 400 + [("b", 0.1)] * 2)
    assert ended_s[401] < ended_s[100]


def test_an_attempt_that_was_cut_short_does_not_make_its_function_brief():
    slots = Slots(v8=1, process=None)
    slot = slots.take_now(Offer("1", 0, "a"))
    assert slots.request_turn(slot, on_turn=None)
    slots.free(slot, has_run=False)
    assert slots.take_now(Offer("2", 0, "a")) and not slots.has_room


def test_attempts_behind_one_that_turned_out_long_are_handed_back_and_no_more_are_started():
    _, endings, ended_s = simulate(1, [("a", 0.001), ("a", 60), *[("a", 0.001)] * 10])
    handed_back = Interrupted("its worker had no room for it")
    assert endings == [TimedOut()] * 2 + [handed_back] * 3 + [TimedOut()] * 7
    assert ended_s[4] < 2 < 60 < ended_s[5]
