"""An append that has timed out can still arrive, after records that were acknowledged meanwhile."""

import asyncio

import pytest
from msgspec import json

from tekhen.formats.control_records import FunctionPauseSet
from tekhen.formats.versions import FORMAT
from tekhen.protocol.errors import Unavailable
from tests.registry.registries import deployment, opened


async def timed_out(control, action):
    """The record that the action tried to append."""
    payloads = []

    async def time_out(payload):
        payloads.append(payload)
        raise Unavailable("the log does not answer")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(control, "append", time_out)
        with pytest.raises(Unavailable):
            await action
    return payloads[0]


async def test_an_activation_does_not_undo_the_next_one(tmp_path):
    async with opened(tmp_path) as (registry, control):
        old, new = [await registry.store(deployment(each), None) for each in "ab"]
        late = await timed_out(control, registry.activate(old))
        for each in (old, new):
            await registry.activate(each)
        await control.append(late)
        await registry.catch_up()
        assert registry.active_id == new
        await registry.activate(old)
        assert registry.active_id == old


@pytest.mark.parametrize(("switch", "is_queued"), [("enqueue", True), ("activate", False)])
async def test_an_enqueuing_does_not_undo_the_next_switch(tmp_path, switch, is_queued):
    async with opened(tmp_path) as (registry, control):
        old, new = [await registry.store(deployment(each), None) for each in "ab"]
        late = await timed_out(control, registry.enqueue(old))
        await getattr(registry, switch)(new)
        await control.append(late)
        await registry.catch_up()
        assert registry.enqueued_id == (new if is_queued else None)


@pytest.mark.parametrize("late_ffqn", ["t:d/work.say", None])
async def test_an_unpause_does_not_undo_the_next_pause(tmp_path, late_ffqn):
    async with opened(tmp_path) as (registry, control):
        late = await timed_out(control, registry.set_function_pause(late_ffqn, paused=False))
        await registry.set_function_pause("t:d/work.say", paused=True)
        await control.append(late)
        await registry.catch_up()
        assert registry.function_pauses.covers("t:d/work.say")


async def test_pauses_that_are_set_at_once_all_count_and_take_one_record_each(tmp_path):
    ffqns = tuple(f"t:d/work.f{number}" for number in range(5))
    async with opened(tmp_path) as (registry, control):
        await asyncio.gather(*(registry.set_function_pause(each, paused=True) for each in ffqns))
        assert (registry.function_pauses.exceptions, await control.end()) == (ffqns, len(ffqns))


@pytest.mark.parametrize(("rival_is_first", "is_paused"), [(True, True), (False, False)])
async def test_a_pause_is_appended_again_only_if_another_nodes_came_first(
    tmp_path, rival_is_first, is_paused
):
    async with opened(tmp_path) as (registry, control):
        append = control.append

        async def append_beside_an_unpause(payload):
            del control.append
            # The rival has seen this pause, at offset 0, only if it comes second.
            rival = json.encode(FunctionPauseSet(FORMAT, None, False, follows=-1 if rival_is_first else 0))
            for each in (rival, payload) if rival_is_first else (payload, rival):
                await append(each)

        control.append = append_beside_an_unpause
        await registry.set_function_pause(None, paused=True)
        assert registry.function_pauses.by_default == is_paused
