"""Offers that wait in this process."""

import asyncio
from collections import OrderedDict

from tekhen.protocol.offers import Offer


class LocalOffers:
    """Functions take turns, so a flood of one does not hold up the others."""

    def __init__(self) -> None:
        self._by_function: OrderedDict[str, OrderedDict[str, Offer]] = OrderedDict()
        self._has_offers = asyncio.Event()

    def __len__(self) -> int:
        return sum(map(len, self._by_function.values()))

    def put(self, offer: Offer, *, repeat: int = 0) -> None:
        self._by_function.setdefault(offer.ffqn, OrderedDict())[offer.id] = offer
        self._has_offers.set()

    def leave(self) -> None:
        """There is no other worker to leave them to."""

    async def take(self) -> Offer:
        while not self._by_function:
            self._has_offers.clear()
            await self._has_offers.wait()
        ffqn, offers = self._by_function.popitem(last=False)
        _, offer = offers.popitem(last=False)
        if offers:
            self._by_function[ffqn] = offers
        return offer
