import asyncio

import pytest

from tekhen.scheduling.cancelling import gather, wait_despite_cancellation


async def fail_when(go):
    await go.wait()
    raise ValueError("broken")


async def test_gather_gives_the_results_in_order_or_the_first_error():
    assert await gather(asyncio.sleep(0.01, "slow"), asyncio.sleep(0, "quick")) == ["slow", "quick"]
    go = asyncio.Event()
    go.set()
    with pytest.raises(ValueError, match="broken"):
        await gather(fail_when(go), asyncio.sleep(0))


@pytest.mark.parametrize("turns", range(4))
async def test_gather_keeps_a_cancellation_that_comes_with_an_error(turns):
    async def gather_and_go_on():
        try:
            await gather(fail_when(go), pending)
        except ValueError:
            await asyncio.sleep(0.1)

    go, pending = asyncio.Event(), asyncio.get_running_loop().create_future()
    task = asyncio.create_task(gather_and_go_on())
    await asyncio.sleep(0.01)
    go.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_wait_outlasts_repeated_cancellations_and_then_raises():
    work = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(wait_despite_cancellation(work))
    for _ in range(3):
        await asyncio.sleep(0.01)
        assert task.cancel()
    work.set_result(None)
    await asyncio.wait([task])
    assert task.cancelled()
