import asyncio
from types import SimpleNamespace

import pytest

from tekhen.sandbox.server import polling


class Machine:
    """Each poll takes a quarter of a millisecond on its clock."""

    def __init__(self, monkeypatch, cores=2):
        self.polls = 0
        monkeypatch.setattr(polling, "usable_cores", lambda: cores)
        monkeypatch.setattr(polling, "os", SimpleNamespace(sched_yield=self._count))
        monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: self.polls / 4096))
        self.polling = polling.Polling()

    def _count(self):
        self.polls += 1

    async def polls_within(self, turns):
        before = self.polls
        for _ in range(turns):
            await asyncio.sleep(0)
        return self.polls - before

    def cross(self):
        is_written_at_once = self.polling.note_message()
        self.polling.note_answer()
        return is_written_at_once

    def crossings_until_direct(self):
        return next(count for count in range(100) if self.cross())


@pytest.mark.parametrize(("cores", "polls"), [(2, 2), (1.5, 0)])
async def test_a_lone_run_is_polled_for_until_it_answers_if_a_core_is_spare(monkeypatch, cores, polls):
    machine = Machine(monkeypatch, cores)
    machine.crossings_until_direct()
    assert machine.polling.note_message()
    assert await machine.polls_within(2) == polls
    machine.polling.note_answer()
    assert await machine.polls_within(50) == 0


async def test_a_run_that_does_not_answer_ends_the_polling_for_a_while(monkeypatch):
    machine = Machine(monkeypatch)
    machine.crossings_until_direct()
    machine.polling.note_message()
    assert await machine.polls_within(50) == 5
    machine.polling.note_answer()
    assert machine.crossings_until_direct() == 16


async def test_runs_that_overlap_share_writes_and_are_not_polled_for(monkeypatch):
    machine = Machine(monkeypatch)
    machine.crossings_until_direct()
    assert [machine.polling.note_message() for _ in range(2)] == [True, False]
    for _ in range(20):
        assert await machine.polls_within(2) == 0
        machine.polling.note_answer()
        assert not any([machine.polling.note_message(), machine.polling.note_message()])
