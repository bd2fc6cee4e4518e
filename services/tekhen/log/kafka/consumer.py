"""aiokafka's consumer, with a `stop` that ends also when no broker answers."""

import asyncio

from aiokafka import AIOKafkaConsumer

_STOP_WITHIN_S = 1.5


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    async def stop(self) -> None:
        """Its own waits to leave the group, and lets the cancellation of a retrying fetch escape."""
        stopping = asyncio.ensure_future(super().stop())
        await asyncio.wait([stopping], timeout=_STOP_WITHIN_S)
        if stopping.cancel() or stopping.cancelled() or stopping.exception():
            await self._client.close()
