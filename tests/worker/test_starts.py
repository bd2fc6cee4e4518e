"""A worker with one slot, on a simulated clock, and owners that cancel or fall silent."""

import asyncio
import itertools
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tekhen.formats import envelopes, ids
from tekhen.formats.events import Attempt, Interrupted, TimedOut, Verdict, VerdictCode
from tekhen.log.local_offers import LocalOffers
from tekhen.protocol.offers import Offer
from tekhen.protocol.queries import ReadExecution
from tekhen.worker.service import Worker
from tekhen.worker.slots import NO_ROOM, Slots
from tests.simulation.loop import VirtualLoop

BRIEF_S = 0.001


class Surroundings:
    """The worker's log, owners, registry and activities."""

    partitions, is_shared = 2, True

    def __init__(self):
        self.offers = LocalOffers()
        self.reachable = [asyncio.Event(), asyncio.Event()]
        for each in self.reachable:
            each.set()
        self.cancelled, self.began, self.endings, self.reads = set(), [], {}, 0
        self._durations_s, self._runs = {}, {}
        self._ids = (f"E_{number:026}" for number in itertools.count())
        registry = SimpleNamespace(active=lambda: asyncio.sleep(0), can_take=lambda _offer: True)
        self.worker = Worker(self, registry, self, self, "Exr_1", slots=Slots(v8=1, process=None))

    def offer(self, duration_s=BRIEF_S, partition=0):
        activity = next(each for each in self._ids if ids.partition_of(each, 2) == partition)
        self._durations_s[activity] = duration_s
        self.offers.put(Offer(activity, 0, "t:a/b.c"))
        return activity

    async def propose(self, start):
        await self.reachable[ids.partition_of(start.id, 2)].wait()
        self._runs[start.id] = start.run
        return Verdict(VerdictCode.ACCEPTED, attempt=Attempt("Dep_1", "t:a/b.c", "[]", 1000, 1000))

    async def ask(self, partition, query):
        if not isinstance(query, ReadExecution):
            await asyncio.Event().wait()  # The lease is no help: its answer may always come too late.
        self.reads += 1
        await self.reachable[partition].wait()
        row = SimpleNamespace(phase="locked", run=self._runs[query.id], cancelling=query.id in self.cancelled)
        return SimpleNamespace(execution=row)

    def cancel(self, activity):
        self.cancelled.add(activity)
        if not self.is_shared:
            self.worker.stop_attempt(self._runs[activity].run_id)

    def inbox(self, _partition):
        return self

    async def append_ahead(self, payload):
        ended = envelopes.decode(payload).event
        self.endings[ended.id] = ended.ending

    async def run(self, activity_id, *_):
        self.began.append(activity_id)
        await asyncio.sleep(self._durations_s[activity_id])
        return TimedOut()

    async def queue_behind_another(self):
        """Returns an attempt that has started, and that has its turn in 20 ms."""
        self.offer()
        await asyncio.sleep(0.1)
        self.offer(0.03)
        waiting = self.offer()
        await asyncio.sleep(0.01)
        assert waiting in self._runs and waiting not in self.began
        return waiting


@pytest.fixture
def play(monkeypatch):
    loop = VirtualLoop()
    monkeypatch.setattr(time, "monotonic", loop.time)

    async def beside_the_worker(story):
        around = Surroundings()
        serving = asyncio.create_task(around.worker.serve())
        try:
            await story(around)
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving

    yield lambda story: loop.run_until_complete(beside_the_worker(story))
    loop.close()


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("is_cancelled", [True, False])
def test_an_attempt_that_waited_for_its_turn_begins_unless_it_was_cancelled(play, is_shared, is_cancelled):
    async def story(around):
        around.is_shared = is_shared
        waiting = await around.queue_behind_another()
        if is_cancelled:
            around.cancel(waiting)
        await asyncio.sleep(0.1)
        assert (waiting in around.began) != is_cancelled
        assert isinstance(around.endings[waiting], Interrupted) == is_cancelled
        assert around.reads == is_shared  # and none for the two that did not wait

    play(story)


def test_an_attempt_that_waited_is_handed_back_if_its_owner_has_fallen_silent(play):
    async def story(around):
        waiting = await around.queue_behind_another()
        around.reachable[0].clear()
        await asyncio.sleep(3)
        other = around.offer(partition=1)
        await asyncio.sleep(0.1)
        assert isinstance(around.endings[waiting], Interrupted)
        assert (waiting in around.began, other in around.began) == (False, True)

    play(story)


def test_a_silent_owner_holds_no_slot_and_its_offers_go_on_when_it_answers(play):
    async def story(around):
        around.reachable[0].clear()
        held_up = [around.offer() for _ in range(100)]
        others = [around.offer(partition=1) for _ in range(100)]
        await asyncio.sleep(2)
        assert (around.began, around.worker.attempts) == (others, 0)
        around.reachable[0].set()
        await asyncio.sleep(1)
        assert around.began == others + held_up

    play(story)


def test_a_start_that_is_accepted_after_its_slot_went_to_another_is_handed_back(play):
    async def story(around):
        around.reachable[0].clear()
        late, other = around.offer(), around.offer(60, partition=1)
        await asyncio.sleep(2)
        around.reachable[0].set()
        await asyncio.sleep(0.1)
        assert (around.began, around.endings) == ([other], {late: NO_ROOM})

    play(story)
