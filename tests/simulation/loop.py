"""An event loop whose time passes only when nothing is ready to run."""

import asyncio

_THREAD_S = 0.002


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector = self
        self._clock_resolution = 1e-6

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits for another"
        self._now += timeout
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def run_in_executor(self, executor, function, *arguments):
        done = self.create_future()

        def run():
            try:
                done.set_result(function(*arguments))
            except Exception as error:
                done.set_exception(error)

        self.call_later(_THREAD_S, lambda: done.cancelled() or run())
        return done
