"""Offers due attempts to the workers, a bounded number per function, until each has started."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from tekhen.formats.rows import Execution
from tekhen.protocol.offers import Offer, Offers
from tekhen.scheduling.scheduler import Scheduler

_OUT_PER_FUNCTION = 64
_FIRST_REPEAT_S = 3.0
_LONGEST_REPEAT_S = 10.0
_SWEEP_S = 0.5


@dataclass
class _Out:
    offer: Offer
    sent_at: float
    interval_s: float = _FIRST_REPEAT_S
    repeats: int = 0


@dataclass
class _Function:
    held_back: OrderedDict[str, Offer] = field(default_factory=OrderedDict)
    out: dict[str, _Out] = field(default_factory=dict)


class Offering:
    def __init__(self, scheduler: Scheduler, offers: Offers) -> None:
        self._scheduler = scheduler
        self._offers = offers
        self._losses = offers.losses
        # By FFQN and then by deployment, so that code which no worker can run holds up no other version.
        self._functions: dict[str, dict[str, _Function]] = {}

    def offer(self, activity: Execution) -> None:
        if not self._functions:
            self._losses = self._offers.losses
        versions = self._functions.setdefault(activity.ffqn, {})
        for deployment_id in [each for each in versions if each != activity.deployment_id]:
            self._withdraw(versions, deployment_id, activity.id)
        function = versions.get(activity.deployment_id)
        if function is None:
            function = versions[activity.deployment_id] = _Function()
        offer = Offer(activity.id, activity.version, activity.ffqn, activity.deployment_id)
        if activity.id in function.out and function.out[activity.id].offer == offer:
            return
        function.out.pop(activity.id, None)
        function.held_back[activity.id] = offer
        self._send(function)

    def withdraw(self, activity: Execution) -> None:
        if versions := self._functions.get(activity.ffqn):
            for deployment_id in list(versions):  # Its start may have moved it to another.
                self._withdraw(versions, deployment_id, activity.id)
            if not versions:
                del self._functions[activity.ffqn]

    def withdraw_functions(self, is_affected: Callable[[str], bool]) -> None:
        self._functions = {ffqn: each for ffqn, each in self._functions.items() if not is_affected(ffqn)}

    def _withdraw(self, versions: dict[str, _Function], deployment_id: str, activity_id: str) -> None:
        function = versions[deployment_id]
        function.held_back.pop(activity_id, None)
        function.out.pop(activity_id, None)
        self._send(function)
        if not function.out:
            del versions[deployment_id]

    def _send(self, function: _Function) -> None:
        while function.held_back and len(function.out) < _OUT_PER_FUNCTION:
            _, offer = function.held_back.popitem(last=False)
            function.out[offer.id] = _Out(offer, time.monotonic())
            self._offers.put(offer)
            self._scheduler.call_within(_SWEEP_S, self._repeat)

    def _repeat(self) -> None:
        """Repeats offers that nobody has started, since they may have been lost."""
        now = time.monotonic()
        were_lost, self._losses = self._offers.losses != self._losses, self._offers.losses
        for function in (each for versions in self._functions.values() for each in versions.values()):
            for out in function.out.values():
                if now - out.sent_at >= out.interval_s:
                    out.sent_at, out.interval_s = now, min(out.interval_s * 2, _LONGEST_REPEAT_S)
                    out.repeats += 1
                    self._offers.put(out.offer, repeat=out.repeats)
                elif were_lost:
                    self._offers.put(out.offer)
        if self._functions:
            self._scheduler.call_within(_SWEEP_S, self._repeat)
