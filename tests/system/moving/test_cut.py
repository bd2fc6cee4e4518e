"""How a backup finds one moment in a busy app. The simulator checks that it is one."""

import asyncio
import itertools
from contextlib import closing

import pytest
from msgspec import json

from tekhen.config.settings import load_settings
from tekhen.deployment.verify import Options
from tekhen.formats.control_records import AppendsHeld
from tekhen.formats.versions import FORMAT
from tekhen.log.kafka.log import open_kafka
from tekhen.node import holding
from tekhen.node.moving import backing_up, cut
from tekhen.node.services import open_services
from tekhen.outbound.former_keys import seal, unseal_all
from tekhen.protocol.errors import StorageError
from tekhen.registry.registry import Registry
from tests.harness.cluster import Cluster


def on_a_node(tmp_path, broker, act):
    async def run():
        async with open_services() as services, asyncio.timeout(60):
            settings = load_settings(None, Cluster(tmp_path, broker.address, partitions=2).env)
            log = await services.enter_async_context(open_kafka(settings))
            await services.start(log.serve())
            registry = services.enter_context(closing(Registry(tmp_path, log, Options())))
            await services.start(registry.serve())
            await services.start(holding.follow_holds(registry, log))
            await act(log, registry)

    asyncio.run(run())


def test_an_app_that_never_rests_is_held_and_let_go(tmp_path, broker, monkeypatch):
    monkeypatch.setattr(cut, "_WITHOUT_HOLD_S", 0)
    for module in (cut, holding):
        monkeypatch.setattr(module, "LONGEST_HOLD_S", 600)

    async def back_up(log, registry):
        look, appends = log.ends.of_all, []

        async def look_after_an_append(places):
            await registry.catch_up()
            await asyncio.sleep(0.01)
            appends.append(log.inbox(1).append(b"{}"))
            if registry.hold_offset is None:
                await appends[-1]
            else:
                await asyncio.wait(appends, timeout=0.2)
            return await look(places)

        log.ends.of_all = look_after_an_append
        assert await backing_up._cut(log) == [1, 0, 2]
        assert await asyncio.gather(*appends) == [0, 1, 2, 3]

    on_a_node(tmp_path, broker, back_up)


def test_a_hold_that_is_never_ended_lapses(tmp_path, broker):
    async def die(log, registry):
        await log.control.append(json.encode(AppendsHeld(FORMAT, held=True)))
        await registry.catch_up()
        await asyncio.sleep(0.01)
        assert await log.inbox(0).append(b"{}") == 0
        assert registry.hold_offset == 0

    on_a_node(tmp_path, broker, die)


def test_a_backup_gives_up_on_an_app_that_does_not_hold(monkeypatch):
    for name in ("_WITHOUT_HOLD_S", "LONGEST_HOLD_S", "_BETWEEN_HOLDS_S"):
        monkeypatch.setattr(cut, name, 0)
    ends, holds = itertools.count(), []

    async def hold(held):
        holds.append(held)

    with pytest.raises(StorageError, match="never stood still"):
        asyncio.run(cut.find_cut(lambda: asyncio.sleep(0, next(ends)), hold))
    assert holds == [True, False] * 20


def test_a_former_key_is_of_no_use_without_the_secret(caplog):
    keys = [bytes(32), bytes(range(32))]
    sealed = [seal(key, "the secret") for key in keys]
    assert unseal_all(sealed, "the secret") == keys
    assert not any(key in each for key in keys for each in sealed)
    assert unseal_all(sealed, "another secret") == []
    assert "restored with another TEKHEN_CLUSTER_SECRET" in caplog.text
