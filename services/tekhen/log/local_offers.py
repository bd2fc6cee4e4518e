"""Offers that wait in this process."""

import asyncio

from tekhen.protocol.offers import Offer
from tekhen.scheduling.round_robin import RoundRobin


class LocalOffers:
    """Functions take turns, so a flood of one does not hold up the others."""

    losses = 0

    def __init__(self) -> None:
        self._by_function: RoundRobin[Offer] = RoundRobin()
        self._has_offers = asyncio.Event()

    def __len__(self) -> int:
        return len(self._by_function)

    def put(self, offer: Offer, *, repeat: int = 0) -> None:
        self._by_function.put(offer.ffqn, offer.id, offer)
        self._has_offers.set()

    def leave(self) -> None:
        """There is no other worker to leave them to."""

    async def take(self) -> Offer:
        while (offer := self._by_function.take()) is None:
            self._has_offers.clear()
            await self._has_offers.wait()
        return offer
