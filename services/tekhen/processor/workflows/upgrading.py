"""Tries the active code on a workflow that is about to run, and tells the fold how that went."""

import asyncio

from tekhen.formats import recordings
from tekhen.formats.events import UpgradeTried
from tekhen.formats.fold.code_choice import Deployed
from tekhen.formats.rows import Execution
from tekhen.formats.tables import ENTRIES, RESPONSES
from tekhen.processor.context import PartitionContext
from tekhen.protocol.sequences import mapped
from tekhen.registry.registry import Registry
from tekhen.sandbox.replay import try_upgrade
from tekhen.sandbox.server.supervisor import Sandbox, SandboxUnavailable

_PAUSE_WITHOUT_SANDBOX_S = 0.05


async def try_active_code(
    context: PartitionContext, workflow: Execution, target: Deployed, sandbox: Sandbox, registry: Registry
) -> None:
    store = context.store
    own, offered = await registry.load(workflow.deployment_id), await registry.load(target.deployment_id)
    entries = mapped(ENTRIES.decode, store.encoded(ENTRIES, workflow.id, 0, workflow.version))
    responses = mapped(RESPONSES.decode, store.encoded(RESPONSES, workflow.id, 1, workflow.responses))
    recording = recordings.record(workflow, own.functions, entries, responses)
    try:
        fault = (await try_upgrade(sandbox, recording, offered)).fault
    except SandboxUnavailable:
        await asyncio.sleep(_PAUSE_WITHOUT_SANDBOX_S)
        return  # That says nothing about the code, so it is tried again.
    failure = None if fault is None else str(fault)
    await context.proposals.append_with_retry(
        UpgradeTried(workflow.id, workflow.head, target.deployment_id, failure)
    )
