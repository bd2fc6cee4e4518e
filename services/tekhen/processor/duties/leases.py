"""Watches running attempts, and releases those whose worker has gone quiet. Leases live outside the log."""

from dataclasses import dataclass
from functools import partial

from tekhen.formats.events import AttemptEnded, Interrupted, Verdict
from tekhen.processor.context import PartitionContext
from tekhen.processor.observer import Observer

HOLD_S = 1.0  # how long a renewal is kept waiting, so that a cancellation can answer it at once

# Leases age by sweeps rather than by the clock: an owner that was frozen has not been listening.
_SWEEP_S = 0.5
_LEASE_SWEEPS = 10
_LAPSED = Interrupted("its worker went silent", lost=True)


@dataclass(slots=True)
class _Lease:
    run_id: str
    sweeps_left: int = _LEASE_SWEEPS


class Leases:
    def __init__(self, context: PartitionContext, observer: Observer) -> None:
        self.owner = ""  # this node, as the inbox names it. A lapse counts only while it still does.
        self._context = context
        self._observer = observer
        self._leases: dict[str, _Lease] = {}

    def renew(self, activity_id: str, run_id: str) -> None:
        self._leases[activity_id] = _Lease(run_id)
        self._context.scheduler.call_within(_SWEEP_S, self._sweep)

    def drop(self, activity_id: str) -> None:
        self._leases.pop(activity_id, None)

    def _sweep(self) -> None:
        for activity_id, lease in self._leases.items():
            lease.sweeps_left -= 1
            if lease.sweeps_left == 0:
                ended = AttemptEnded(activity_id, lease.run_id, _LAPSED, owner=self.owner)
                self._context.proposals.add(ended, partial(self._note_verdict, activity_id, lease))
        if self._leases:
            self._context.scheduler.call_within(_SWEEP_S, self._sweep)

    def _note_verdict(self, activity_id: str, lease: _Lease, verdict: Verdict) -> None:
        if verdict.succeeded:
            self._observer.lease_lapsed(activity_id)
        else:  # Another node may have owned the partition for only a moment.
            lease.sweeps_left = _LEASE_SWEEPS
