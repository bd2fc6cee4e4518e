"""How any service reaches a partition's owner."""

from typing import Protocol

from tekhen.formats.events import Proposal, Verdict
from tekhen.protocol.queries import Answer, Query
from tekhen.scheduling.cancelling import gather


class Owners(Protocol):
    """Reaches any partition's owner. What it accepts or shows is durable. It may raise `Unavailable`."""

    @property
    def partitions(self) -> int: ...

    async def propose(self, event: Proposal) -> Verdict:
        """Has the event appended to its tree's partition, and returns what the fold made of it."""

    async def ask(self, partition: int, query: Query[Answer]) -> Answer:
        """Answers from state that includes every record appended before the call."""

    async def ask_processors(self, partition: int, query: Query[Answer]) -> list[Answer]:
        """The answer of every processor that may be running, owner or not. It sets no time limit."""


async def ask_all(owners: Owners, query: Query[Answer]) -> list[Answer]:
    """Every partition's answer, in their order."""
    return await gather(*(owners.ask(number, query) for number in range(owners.partitions)))
