"""An activity that has had to wait in the sandbox begins only if it still may."""

import asyncio
import math
import signal
from dataclasses import replace

from tekhen.core.events import Interrupted
from tekhen.sandbox.supervisor import Sandbox
from tests.harness.app import App
from tests.harness.engine import Engine, failure_of
from tests.harness.server import Server
from tests.sandbox.running import activity, run, sandbox_processes, text

CANCELLED = Interrupted("cancelled")
SOURCE = "console.log('began'); export default () => 'done'"


class Permit:
    def __init__(self, expires_s, refusal=None):
        self.expires_s, self._refusal, self.renewals = expires_s, refusal, 0

    async def renew(self):
        self.renewals += 1
        await asyncio.sleep(0.05)  # long enough for code that did not wait to show itself
        return self._refusal


async def test_only_an_expired_permit_is_renewed_and_a_refusal_keeps_even_the_module_from_running():
    async with Sandbox() as sandbox:
        for permit, expected in [
            (Permit(math.inf, CANCELLED), (text("done"), 1, 0)),
            (Permit(0), (text("done"), 1, 1)),
            (Permit(0, CANCELLED), (CANCELLED, 0, 1)),
            (Permit(0), (text("done"), 1, 1)),
        ]:
            lines = []
            outcome = await run(sandbox, replace(activity(source=SOURCE), permit=permit), lines)
            assert (outcome, len(lines), permit.renewals) == expected


def test_activities_that_are_cancelled_while_their_sandbox_stalls_never_begin(tmp_path):
    app = App()
    work = app.activity("t:p/work.do", "export default () => { console.log('began'); return 'done'; }")
    with Server(tmp_path, "-d", app.write(tmp_path / "app")) as server:
        engine = Engine(server.start().url)
        assert engine.run(work) == {"ok": "done"}
        (sandbox,) = sandbox_processes("activity", server.process.pid)
        sandbox.send_signal(signal.SIGSTOP)
        try:
            kept, *cancelled = (engine.wait_for(engine.submit(work), "locked") for _ in range(6))
            assert [engine.cancel(each).status for each in cancelled] == [200] * 5
        finally:
            sandbox.send_signal(signal.SIGCONT)
        assert engine.result(kept) == {"ok": "done"}
        for each in cancelled:
            assert (failure_of(engine.result(each))["kind"], engine.logs(each)) == ("cancelled", [])
