"""How due attempts reach the workers."""

from typing import Protocol

from msgspec import Struct


class Offer(Struct, frozen=True):
    """An attempt that a worker may ask to start. Losing or repeating one costs only time."""

    id: str
    version: int
    ffqn: str
    deployment_id: str = ""  # the activity's own, where that is known


class Offers(Protocol):
    @property
    def losses(self) -> int:
        """Grows whenever offers that are out may have gone to a worker that will not take them."""

    def put(self, offer: Offer, *, repeat: int = 0) -> None:
        """Its repeats, counted from 1, must reach every worker in turn: some may be unable to start it."""

    async def take(self) -> Offer:
        """Waits for the next offer. A worker calls this only when it has a free slot."""

    def leave(self) -> None:
        """Has further offers go to other workers."""
