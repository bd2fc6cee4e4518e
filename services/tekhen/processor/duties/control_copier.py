"""Copies activations, deletions and function pauses into an inbox, since the fold reads nothing else."""

import asyncio

from tekhen.deployment.schedules import next_firing_ms
from tekhen.formats.events import Activated
from tekhen.formats.tables import ACTIVATIONS, DEPLOYMENT_DELETIONS
from tekhen.processor.context import PartitionContext
from tekhen.registry.control_state import Activation
from tekhen.registry.registry import Registry


def activation_event(activation: Activation) -> Activated:
    """The time is the control record's. If nodes' zone data differ, the first copy counts."""
    stored, time_ms = activation.stored, activation.time_ms
    first_ms = {cron.name: next_firing_ms(cron, time_ms) for cron in stored.crons}
    return Activated(
        activation.control_offset,
        stored.deployment_id,
        stored.functions,
        stored.crons,
        time_ms,
        {name: at_ms for name, at_ms in first_ms.items() if at_ms is not None},
    )


class ControlCopier:
    def __init__(self, context: PartitionContext, registry: Registry) -> None:
        self._context = context
        self._registry = registry
        self._copied = 0
        self._copied_deletion_steps = 0
        self._copying = asyncio.Lock()  # Otherwise each waiting submission would append a copy.

    async def serve(self) -> None:
        while True:
            await self.copy_new()
            await self._registry.wait_for_change()

    async def copy_through(self, control_offset: int) -> None:
        await self._registry.wait_for_record(control_offset)
        await self.copy_new()

    async def copy_new(self) -> None:
        while (
            self._copied < len(self._registry.activations)
            or self._copied_deletion_steps < len(self._registry.deletion_steps)
            or self._has_new_pauses()
        ):
            async with self._copying:
                await self._copy_activations()
                await self._copy_deletion_steps()
                if self._has_new_pauses():
                    await self._context.proposals.append_with_retry(self._registry.function_pauses)

    def _has_new_pauses(self) -> bool:
        copied = self._context.store.function_pauses
        return self._registry.function_pauses.control_offset > copied.control_offset

    async def _copy_activations(self) -> None:
        while self._copied < len(self._registry.activations):
            activation = self._registry.activations[self._copied]
            key = ACTIVATIONS.numbered("", activation.control_offset)
            if self._context.store.get(ACTIVATIONS, key) is None:
                await self._context.proposals.append_with_retry(activation_event(activation))
            self._copied += 1

    async def _copy_deletion_steps(self) -> None:
        steps = self._registry.deletion_steps
        while self._copied_deletion_steps < len(steps):
            step = steps[self._copied_deletion_steps]
            copied = self._context.store.get(
                DEPLOYMENT_DELETIONS, DEPLOYMENT_DELETIONS.key(step.deployment_id)
            )
            if copied is None or copied.control_offset < step.control_offset:
                await self._context.proposals.append_with_retry(step)
            self._copied_deletion_steps += 1
