"""Loading a stored deployment verifies it, which takes seconds for large bundles."""

import asyncio

from tekhen.registry import registry as module
from tests.registry.registries import deployment, opened


async def test_all_who_wait_share_one_verification_though_the_first_gives_up(tmp_path, monkeypatch):
    calls, verify = [], module.verify_and_link
    monkeypatch.setattr(module, "verify_and_link", lambda *given: calls.append(1) or verify(*given))
    async with opened(tmp_path) as (registry, _):
        await registry.store_as("Dep_1", deployment("a"), None)
        first, *others = [asyncio.create_task(registry.load("Dep_1")) for _ in range(12)]
        await asyncio.sleep(0)
        first.cancel()
        assert all(each is registry.loaded("Dep_1") for each in await asyncio.gather(*others))
    assert len(calls) == 1
