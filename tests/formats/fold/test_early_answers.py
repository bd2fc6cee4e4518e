import pytest

from tekhen.formats import events, history, limits
from tekhen.formats.events import VerdictCode
from tekhen.formats.outputs import Delivery
from tekhen.formats.tables import EARLY_ANSWERS, PARTITION
from tekhen.formats.values import Ok
from tests.formats.fold.world import ASK, CANCELLABLE, DAY_MS, ROOTS, WORK, World

ROOT = ROOTS[0]
STUB = f"{ROOT}.g:1_1"
SET = history.JoinSetCreate("g:1")


def answer(offset=0, value="7", stub=STUB):
    return events.StubAnswered(stub, "ok", value, Delivery("fulfilments", 0, offset, 0, value.encode()))


def dead_letters(world):
    return world.rows(PARTITION)[0].outputs.get("dead-letters", 0)


def create_stub(world, ffqn=ASK, parent=ROOT):
    world.decide(parent, SET, history.ChildRequest("g:1", 1, ffqn, "[]"), history.JoinNext("g:1"))


def test_an_answer_that_overtakes_the_submission_reaches_its_stub():
    world = World()
    assert [world.apply(answer()).code for _ in range(2)] == [VerdictCode.ACCEPTED, VerdictCode.REPEATED]
    world.apply(events.Submitted(ROOT, CANCELLABLE, "[]"))
    create_stub(world)
    assert [response.result for response in world.responses(ROOT)] == [Ok("7", "u32")]
    assert world.apply(answer()).code is VerdictCode.REPEATED
    assert (world.execution(ROOT).phase, dead_letters(world), world.rows(EARLY_ANSWERS)) == ("locked", 0, [])


def test_the_first_answer_that_fits_wins_and_each_other_is_one_dead_letter():
    world, answers = World(ROOT), [answer(0, '"text"'), answer(1, "8"), answer(2, "8"), answer(3, "9")]
    for each in answers:
        world.apply(each)
    create_stub(world)
    codes = [world.apply(each).code for each in answers]
    assert codes == [
        VerdictCode.TYPE_MISMATCH,
        VerdictCode.REPEATED,
        VerdictCode.REPEATED,
        VerdictCode.CONFLICT,
    ]
    assert (world.responses(ROOT)[0].result.value, dead_letters(world)) == ("8", 2)


def test_an_answer_for_what_turns_out_to_be_an_activity_is_a_dead_letter():
    world = World(ROOT)
    world.apply(answer())
    create_stub(world, WORK)
    assert (world.execution(STUB).phase, dead_letters(world)) == ("pending", 1)


def test_each_answer_waits_for_a_day():
    world = World()
    world.apply(answer(0))
    world.now_ms += DAY_MS - 1
    world.apply(answer(1))
    assert world.apply(events.TimerFired(STUB)).code is VerdictCode.EARLY
    for expired in (1, 2):
        world.now_ms += 1 if expired == 1 else DAY_MS
        world.apply(events.TimerFired(STUB))
        assert dead_letters(world) == expired
    assert "within a day" in world.apply(answer(0)).message
    assert (dead_letters(world), world.rows(PARTITION)[0].awaited_stubs) == (2, 0)


@pytest.mark.parametrize("stub", [STUB, f"{STUB}.g:1_1"])
@pytest.mark.parametrize("how", ["ends", "closes the set"])
def test_an_answer_is_a_dead_letter_once_its_stub_cannot_come(how, stub):
    world = World(ROOT)
    world.apply(answer(0, stub=stub))
    if how == "ends":
        world.decide(ROOT, result=Ok("1", "u32"))
    else:
        world.decide(ROOT, SET, history.DelayRequest("g:1", 1, events.NOW), history.CloseJoinSet("g:1"))
    assert world.apply(events.TimerFired(stub)).code is VerdictCode.ACCEPTED
    assert "can no longer create it" in world.apply(answer(1, stub=stub)).message
    assert dead_letters(world) == 2


def test_only_so_many_answers_wait_for_one_stub():
    world = World()
    verdicts = [world.apply(answer(offset)) for offset in range(limits.EARLY_ANSWERS + 1)]
    assert [verdict.succeeded for verdict in verdicts] == [True] * limits.EARLY_ANSWERS + [False]


def test_a_direct_answer_and_one_of_format_1_do_not_wait():
    world = World(ROOT)
    assert world.apply(events.StubAnswered(STUB, "ok", "7")).code is VerdictCode.NOT_FOUND
    assert world.apply(answer(), format=1).code is VerdictCode.NOT_FOUND
    assert (dead_letters(world), world.rows(EARLY_ANSWERS)) == (1, [])


@pytest.mark.parametrize("expires_first", [False, True])
def test_a_copy_does_not_reach_a_retry_while_the_first_becomes_a_dead_letter(expires_first):
    world = World()
    world.apply(events.Submitted(ROOT, CANCELLABLE, "[]"))
    world.apply(answer())
    world.apply(events.CancelRequested(ROOT))
    retry = world.apply(events.RetryRequested(ROOT, None, (events.Cut(ROOT, 1),))).execution_id
    assert world.apply(answer()).code is VerdictCode.REPEATED
    if expires_first:
        world.apply(events.TimerFired(STUB))
    create_stub(world, parent=retry)
    world.apply(events.TimerFired(STUB))
    assert (dead_letters(world), world.responses(retry)) == (1, [])
