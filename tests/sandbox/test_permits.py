"""An activity that has had to wait in the sandbox begins only if it still may."""

import asyncio
import math
import threading
from dataclasses import replace

import pytest

from tekhen.formats.events import Interrupted
from tekhen.processor.duties import leases
from tekhen.sandbox.server.supervisor import Sandbox
from tekhen.testing.engine import Engine
from tekhen.testing.errors import Failed
from tekhen.worker import attempt
from tests.harness.app import App
from tests.harness.waiting import PATIENCE_S
from tests.sandbox.running import activity, run, text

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


def test_a_node_tells_its_own_worker_of_a_cancellation_without_waiting_for_a_lease(tmp_path, monkeypatch):
    """On the embedded log, that is all that a permit goes by."""
    monkeypatch.setattr(attempt, "_FIRST_LOCAL_RENEWAL_S", 3600)
    monkeypatch.setattr(leases, "_SWEEP_S", 3600)
    app, began = App(), threading.Event()
    work = app.activity("t:p/work.do", "export default () => 'done'")

    def hang():
        began.set()
        threading.Event().wait()

    with Engine(app.write(tmp_path / "app"), tmp_path / "data", activities={work: hang}) as engine:
        running = engine.submit(work)
        assert began.wait(PATIENCE_S)
        engine.cancel(running)
        with pytest.raises(Failed, match="cancelled"):
            engine.result(running)
