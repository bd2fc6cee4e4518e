"""Holds this node's appends to the inbox for a moment, while a backup looks where the partitions end."""

import asyncio
from contextlib import suppress

from tekhen.log.kafka.log import KafkaLog
from tekhen.registry.registry import Registry

# The backup may die before it ends the hold. A worker gives up on a start after twice as long.
LONGEST_HOLD_S = 0.5


async def follow_holds(registry: Registry, log: KafkaLog) -> None:
    gates = [log.inbox(number).appender.may_send for number in range(log.partitions)]
    seen = registry.hold_offset
    while True:
        while registry.hold_offset in (None, seen):
            await registry.wait_for_change()
        seen = registry.hold_offset
        for gate in gates:
            gate.clear()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_HOLD_S):
                    while registry.hold_offset == seen:
                        await registry.wait_for_change()
        finally:
            for gate in gates:
                gate.set()
