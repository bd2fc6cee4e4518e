"""Watches running attempts, and releases those whose worker has gone quiet. Leases live outside the log."""

import asyncio
from dataclasses import dataclass

from tekhen.formats.events import AttemptEnded, Interrupted
from tekhen.processor.inbox import Inbox

HOLD_S = 1.0  # how long a renewal is kept waiting, so that a cancellation can answer it at once

# Leases age by sweeps rather than by the clock: an owner that was frozen has not been listening.
_SWEEP_S = 0.5
_LEASE_SWEEPS = 10


@dataclass
class _Lease:
    run_id: str
    sweeps_left: int = _LEASE_SWEEPS


class Leases:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._leases: dict[str, _Lease] = {}
        self._has_leases = asyncio.Event()

    def renew(self, activity_id: str, run_id: str) -> None:
        self._leases[activity_id] = _Lease(run_id)
        self._has_leases.set()

    def drop(self, activity_id: str) -> None:
        self._leases.pop(activity_id, None)

    async def serve(self) -> None:
        while True:
            await self._has_leases.wait()
            await asyncio.sleep(_SWEEP_S)
            for lease in self._leases.values():
                lease.sweeps_left -= 1
            lapsed = [
                AttemptEnded(activity_id, lease.run_id, Interrupted("its worker went silent", lost=True))
                for activity_id, lease in self._leases.items()
                if lease.sweeps_left <= 0
            ]
            verdicts = await asyncio.gather(*map(self._inbox.insist, lapsed))
            for ended, verdict in zip(lapsed, verdicts, strict=True):
                if verdict.succeeded and self._inbox.observer is not None:
                    self._inbox.observer.lease_lapsed(ended.id)
            if not self._leases:
                self._has_leases.clear()
