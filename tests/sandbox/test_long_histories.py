"""Histories and responses that are larger than a lane's memory."""

from dataclasses import replace

import pytest
import pytest_asyncio
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.protocol.sequences import Lazy, appended, mapped, selected
from tekhen.sandbox.server.supervisor import Sandbox
from tests.sandbox.running import drive, text, workflow
from tests.sandbox.test_workflow_api import Log

with_sandbox = pytest.mark.asyncio(loop_scope="module")

# Together these take 40 MB, at two bytes a character, where a lane has 32 MiB.
VALUES = "const COUNT = 200, value = (i) => `€${i}`.padEnd(100_000, 'x'); let right = 0;"
BODIES = {
    "a set for each": """
      const ids = [];
      for (let i = 0; i < COUNT; i++) {
        const set = obelisk.createJoinSet();
        ids.push(echoSubmit(set, value(i))), set.submitDelay({ hours: 1 });
        right += set.joinNext() === value(i);
        set.close();
      }
      return [right, ids.filter((id, i) => i % 10 === 0 && obelisk.getResult(id) === value(i)).length];""",
    "all answered before any is joined": """
      const sets = [obelisk.createJoinSet(), obelisk.createJoinSet()], ids = [];
      for (let i = 0; i < COUNT; i++) ids.push(echoSubmit(sets[i % 2], value(i)));
      obelisk.sleep(null);
      for (const odd of [1, 0]) {
        for (let i = odd; i < COUNT; i += 2) right += sets[odd].joinNext() === value(i);
      }
      return [right, ids.filter((id, i) => i % 10 === 0 && obelisk.getResult(id) === value(i)).length];""",
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with Sandbox(workflow_memory_bytes=32 << 20) as running:
        yield running


@with_sandbox
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.slow
async def test_results_that_the_code_has_let_go_take_no_memory(sandbox, body):
    log = Log(sandbox)
    assert await log.value(VALUES + body) == [200, 20]
    log.yields.clear()
    assert await log.value(VALUES + body) == [200, 20]
    assert log.yields == [()]


def response(number):
    value = b"%d%b" % (number, b" " * 100_000)
    fields = b'"type":"child","join_set":"g:1","number":%d' % (number + 1)
    return b'{%b,"result":{"is":"ok","value":"\\"%b\\""}}' % (fields, value)


SUBMIT_AND_WAIT = """const set = obelisk.createJoinSet();
  for (let i = 0; i < 200; i++) set.submit("test:app/steps.echo", [""]);
  let sum = 0;
  for (let i = 0; i < 200; i++) sum += parseInt(set.joinNext());
  return `${sum}`;"""


@with_sandbox
async def test_responses_that_arrive_together_are_read_in_pieces(sandbox):
    pieces = []

    def read(start, stop):
        pieces.append(0)
        for number in range(start, stop):
            pieces[-1] += 1
            yield response(number)

    lane = sandbox.start_workflow(workflow(SUBMIT_AND_WAIT))
    step = await lane.next_yield()
    while step.result is None:
        lane.resume(Lazy(read, range(200)), None)
        step = await lane.next_yield()
    assert step.result == text(str(sum(range(200))))
    assert max(pieces) == 11


@with_sandbox
async def test_a_failure_to_read_reaches_the_lanes_caller(sandbox):
    def read(start, stop):
        if start:
            raise OSError("the disk is gone")
        return map(response, range(start, stop))

    job = replace(workflow(SUBMIT_AND_WAIT), responses=Lazy(read, range(200)))
    lane = sandbox.start_workflow(job)
    with pytest.raises(OSError, match="the disk is gone"):
        await drive(lane)
    lane.evict()


bounds = st.none() | st.integers(-12, 12)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.integers(), max_size=10), st.lists(st.builds(slice, bounds, bounds), max_size=3))
def test_a_lazy_sequence_is_sliced_and_indexed_as_a_list_is(items, slices):
    evens = range(0, len(items), 2)
    lazy = appended(mapped(str, selected(items, evens)), "last")
    plain = [*map(str, items[::2]), "last"]
    for each in slices:
        lazy, plain = lazy[each], plain[each]
    assert list(lazy) == plain
    assert [lazy[index] for index in range(-len(lazy), len(lazy))] == plain * 2
