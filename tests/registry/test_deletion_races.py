"""The order of the control stream settles whatever meets a deployment's deletion."""

import asyncio
import shutil

import pytest
from msgspec import json

from tekhen.deployment.model import digest_of
from tekhen.formats.control_records import DeploymentActivated, DeploymentDeletion
from tekhen.formats.versions import FORMAT
from tekhen.registry.control_state import DeploymentDeleted
from tekhen.registry.registry import Registry
from tests.harness import traces
from tests.harness.waiting import eventually
from tests.registry.registries import MARKER, SHARED, deployment, opened


async def delete(registry, deployment_id):
    await registry.begin_deletion(deployment_id)
    await registry.end_deletion(deployment_id, registry.begun_deletions[deployment_id], is_used=False)


@pytest.mark.parametrize("switch", [Registry.activate, Registry.enqueue])
async def test_a_switch_before_the_second_record_abandons_it_for_good(tmp_path, switch):
    async with opened(tmp_path) as (registry, control):
        old, other = [await registry.store(deployment(each), None) for each in "ab"]
        await registry.begin_deletion(old)
        attempt = registry.begun_deletions[old]

        await switch(registry, old)
        await registry.activate(other)
        for step in ("done", "begun", "done"):
            await control.append(json.encode(DeploymentDeletion(FORMAT, old, attempt, step)))
        await registry.catch_up()

        assert (old in registry.stored, registry.begun_deletions) == (True, {})
        assert [each.step for each in registry.deletion_steps] == ["begun", "abandoned"]


async def test_an_activation_after_it_is_ignored_also_when_the_stream_is_folded_anew(tmp_path):
    async with opened(tmp_path) as (registry, control):
        old, active = [await registry.store(deployment(each), None) for each in "ab"]
        for each in (old, active):
            await registry.activate(each)
        await registry.begin_deletion(active)
        await delete(registry, old)
        await control.append(json.encode(DeploymentActivated(FORMAT, old)))
        with pytest.raises(DeploymentDeleted):
            await registry.activate(old)

    for _ in range(2):
        async with opened(tmp_path) as (registry, _):
            assert (registry.active_id, registry.deleted, registry.begun_deletions) == (active, {old}, {})
            assert registry.package(active).files == {"say.js": SHARED}
            # A node that restarts with its old -d must still not roll the cluster back.
            await registry.activate(await registry.store(deployment("a"), None), only_first_time=True)
            assert registry.active_id == active
        shutil.rmtree(tmp_path / "control")


async def test_a_submission_uploads_again_a_file_that_was_freed_under_it(tmp_path):
    async with opened(tmp_path) as (registry, control):
        old = await registry.store(deployment("a"), None)
        await registry.begin_deletion(old)
        # The submission still finds the file, and its own record comes second.
        done = DeploymentDeletion(FORMAT, old, registry.begun_deletions[old], "done")
        control.append(json.encode(done))

        new = await registry.store(deployment("b"), None)

        assert (registry.deleted, registry.package(new).files) == ({old}, {"say.js": SHARED})


async def test_its_files_leave_the_nodes_disk(tmp_path):
    async with opened(tmp_path) as (registry, _):
        old = await registry.store(deployment("a"), None)
        assert traces.in_files(tmp_path / "control", {"code": MARKER})

        await delete(registry, old)

        assert registry.file(digest_of(SHARED)) is None
        await asyncio.to_thread(
            eventually, lambda: not traces.in_files(tmp_path / "control", {"code": MARKER})
        )
