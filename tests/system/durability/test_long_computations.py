"""Sharing lanes with code that computes for long. The lanes are scripted, to need no timing."""

import asyncio
from types import SimpleNamespace

import pytest

from tekhen.formats.rows import Execution
from tekhen.processor.workflows import lane_pool


class Scene:
    """Stands in for the store, the registry and each stay's lane."""

    def __init__(self):
        self.rows, self.running = {}, {}
        self.home = SimpleNamespace(store=SimpleNamespace(execution=self.rows.get))
        registry = SimpleNamespace(instance_limit=lambda _: None, load=lambda _: asyncio.sleep(0))
        self.workflows = lane_pool.Workflows(None, registry, "executor", lanes=2, keep_parked=True)

    def stay(self, home, workflow, _run, _start_early):
        async def serve(_sandbox, _deployment, _on_pause, on_long_computation):
            self.running[workflow.id] = lambda: on_long_computation(stay)
            try:
                await asyncio.Event().wait()
            finally:
                del self.running[workflow.id]

        def follow(row):
            stay.workflow = row
            return not row.paused

        stay = SimpleNamespace(
            home=home, workflow=workflow, deployment_id="", serve=serve, follow=follow, is_runnable=True
        )
        return stay

    async def change(self, name, **fields):
        self.rows[name] = Execution(name, "f", "workflow", "", "", 0, 0, 0, 0, due=True, **fields)
        self.workflows.follow(self.home, self.rows[name])
        return await self._settled()

    async def compute_for_long(self, name):
        self.running[name]()
        return await self._settled()

    async def _settled(self):
        for _ in range(20):
            await asyncio.sleep(0)
        return set(self.running)


@pytest.fixture
async def scene(monkeypatch):
    scene = Scene()
    monkeypatch.setattr(lane_pool, "Stay", scene.stay)
    monkeypatch.setattr(lane_pool, "upgrade_if_due", lambda *_: asyncio.sleep(0, False))
    serving = asyncio.create_task(scene.workflows.serve())
    yield scene
    serving.cancel()
    await asyncio.wait([serving])


async def test_those_set_aside_take_their_turns_as_long_computations_end(scene):
    for name in "abcd":
        await scene.change(name)
    assert await scene.compute_for_long("a") == {"a", "b"}
    assert await scene.compute_for_long("b") == {"a", "c"}
    assert await scene.compute_for_long("c") == {"a", "d"}
    assert await scene.compute_for_long("d") == {"a"}
    assert await scene.change("d", responses=1) == {"a"}

    assert await scene.change("b", paused=True) == {"a"}
    assert await scene.change("a", paused=True) == {"c"}
    assert await scene.compute_for_long("c") == {"c"}
    assert await scene.change("c", paused=True) == {"d"}
    assert await scene.change("b") == {"b", "d"}
