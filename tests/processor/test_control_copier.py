"""Every submission first waits for the copy of what is new in the control stream."""

import asyncio
from types import SimpleNamespace

from tekhen.formats.events import FunctionsPaused
from tekhen.processor.duties.control_copier import ControlCopier


async def test_submissions_that_arrive_together_share_one_copy():
    appended, store = [], SimpleNamespace(function_pauses=FunctionsPaused())

    async def append(event):
        appended.append(event)
        await asyncio.sleep(0)
        store.function_pauses = event

    context = SimpleNamespace(store=store, proposals=SimpleNamespace(append_with_retry=append))
    pauses = FunctionsPaused(control_offset=3)
    copier = ControlCopier(
        context, SimpleNamespace(activations=[], deletion_steps=[], function_pauses=pauses)
    )

    async def submit():
        await copier.copy_new()
        return store.function_pauses

    assert await asyncio.gather(*(submit() for _ in range(50))) == [pauses] * 50
    assert appended == [pauses]
