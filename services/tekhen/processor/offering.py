"""Offers due attempts to the workers, a bounded number per function, until each has started."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from tekhen.core.rows import Execution
from tekhen.log.protocol import Offer, Offers

_OUT_PER_FUNCTION = 64
_FIRST_REPEAT_S = 3.0
_LONGEST_REPEAT_S = 10.0
_SWEEP_S = 0.5


@dataclass
class _Out:
    offer: Offer
    sent_at: float
    patience_s: float = _FIRST_REPEAT_S


@dataclass
class _Function:
    held_back: OrderedDict[str, Offer] = field(default_factory=OrderedDict)
    out: dict[str, _Out] = field(default_factory=dict)


class Offering:
    def __init__(self, offers: Offers) -> None:
        self._offers = offers
        self._functions: dict[str, _Function] = {}
        self._has_offers_out = asyncio.Event()

    def offer(self, activity: Execution) -> None:
        function = self._functions.get(activity.ffqn)
        if function is None:
            function = self._functions[activity.ffqn] = _Function()
        offer = Offer(activity.id, activity.version, activity.ffqn)
        if activity.id in function.out and function.out[activity.id].offer == offer:
            return
        function.out.pop(activity.id, None)
        function.held_back[activity.id] = offer
        self._send(function)

    def withdraw(self, activity: Execution) -> None:
        if function := self._functions.get(activity.ffqn):
            function.held_back.pop(activity.id, None)
            function.out.pop(activity.id, None)
            self._send(function)
            if not function.out:
                del self._functions[activity.ffqn]

    def _send(self, function: _Function) -> None:
        while function.held_back and len(function.out) < _OUT_PER_FUNCTION:
            _, offer = function.held_back.popitem(last=False)
            function.out[offer.id] = _Out(offer, time.monotonic())
            self._offers.put(offer)
            self._has_offers_out.set()

    async def serve(self) -> None:
        """Repeats offers that nobody has started, since they may have been lost."""
        while True:
            await self._has_offers_out.wait()
            await asyncio.sleep(_SWEEP_S)
            now = time.monotonic()
            for function in self._functions.values():
                for out in function.out.values():
                    if now - out.sent_at >= out.patience_s:
                        out.sent_at, out.patience_s = now, min(out.patience_s * 2, _LONGEST_REPEAT_S)
                        self._offers.put(out.offer)
            if not self._functions:
                self._has_offers_out.clear()
