from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread, Timer

import pytest

from tekhen.sandbox.queues import get_within
from tests.harness.waiting import PATIENCE_S


@pytest.mark.parametrize("delay_s", [0, 0.02])
@pytest.mark.parametrize("timeout_s", [None, PATIENCE_S])
def test_an_item_is_returned_whether_it_is_there_or_comes_later(delay_s, timeout_s):
    queue = SimpleQueue()
    Timer(delay_s, queue.put, ["item"]).start()
    assert get_within(queue, timeout_s) == "item"
    with pytest.raises(Empty):
        get_within(queue, 0)


def test_a_timeout_that_runs_out_at_once_ends_the_wait():
    """A plain `get` hangs once in some ten thousand such waits."""

    def wait_often():
        for _ in range(10_000):
            with suppress(Empty):
                get_within(SimpleQueue(), 1e-9)

    threads = [Thread(target=wait_often, daemon=True) for _ in range(10)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE_S)
        assert not thread.is_alive()
