"""Renews the leases of a node's attempts or webhook requests, many in one call.

With a call for each, a few hundred that merely wait would keep a node so busy that their leases lapse.
"""

import asyncio
from dataclasses import dataclass, field

from tekhen.formats import ids
from tekhen.protocol.owners import Owners
from tekhen.protocol.queries import HoldLeases
from tekhen.protocol.retry import until_answered

_GATHER_S = 0.02
_LEASES_PER_CALL = 100


@dataclass
class _Batch:
    runs: list[tuple[str, str]] = field(default_factory=list)
    refused: frozenset[str] = frozenset()
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


class Renewals:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._gathering: dict[int, _Batch] = {}  # by partition

    async def until_refused(self, execution_id: str, run_id: str) -> None:
        """Returns when the run must stop. The first to join a batch sends it."""
        partition = ids.partition_of(execution_id, self._owners.partitions)
        while True:
            batch = self._gathering.get(partition)
            if batch is None or len(batch.runs) == _LEASES_PER_CALL:
                batch = self._gathering[partition] = _Batch([(execution_id, run_id)])
                await self._send(partition, batch)
            else:
                batch.runs.append((execution_id, run_id))
                await batch.is_over.wait()
            if run_id in batch.refused:
                return

    async def _send(self, partition: int, batch: _Batch) -> None:
        """If this is cancelled, the others in the batch begin another."""
        try:
            try:
                await asyncio.sleep(_GATHER_S)
            finally:
                if self._gathering.get(partition) is batch:
                    del self._gathering[partition]
            query = HoldLeases(tuple(batch.runs))
            batch.refused = await until_answered(lambda: self._owners.ask(partition, query))
        finally:
            batch.is_over.set()
