"""A world whose app is backed up at any moment, and moves to other partition counts amid faults."""

import asyncio
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from msgspec import json
from msgspec.structs import replace

from tekhen.deployment.verify import Options
from tekhen.formats import envelopes, ids
from tekhen.formats.control_records import ControlRecord, DeploymentStored
from tekhen.formats.tables import JOB_PARTS
from tekhen.node.moving import cut
from tekhen.node.moving.staging import Staging
from tekhen.processor.duties.control_copier import activation_event
from tekhen.protocol.queries import AwaitExecution, ChangeJob, PlanRetry
from tekhen.registry.registry import Registry
from tekhen.store.cache import position_after
from tekhen.store.partition import PartitionStore
from tekhen.store.seeding import seed
from tests.simulation import snapshots
from tests.simulation.disk import OnMemory
from tests.simulation.nodes import Node
from tests.simulation.oracle import Oracle
from tests.simulation.promises import require
from tests.simulation.world import Stream, World

_MOST_PARTITIONS = 4

ONE_MOMENT = "a backup's partitions all end as they did at one moment"


class MovingOracle(Oracle):
    """Its histories go on across a move, so every promise has to."""

    def rows(self, number):
        return self._stores[number].pinned_rows()

    def move(self, staging, first_records):
        before, count = len(self._stores), len(first_records)
        self._move_jobs(count)
        crons = self.crons
        crons._newest = dict.fromkeys(range(count), crons._newest[0]) if crons._newest else {}
        for name in ("_counted_from_ms", "_takeovers"):
            kept = getattr(crons, name).items()
            at_home = {
                driver: each for (number, driver), each in kept if number == ids.partition_of(driver, before)
            }
            setattr(
                crons,
                name,
                {(ids.partition_of(driver, count), driver): each for driver, each in at_home.items()},
            )
        self.function_pauses = self.function_pauses[:1] * count
        self._latest_us = [max(self._latest_us)] * count
        self._stores = [
            PartitionStore(Path("oracle"), None, n, count, keeps_outputs=True) for n in range(count)
        ]
        for store, first in zip(self._stores, first_records, strict=True):
            store.load([*staging.new_rows(store.number)])
            store.finish_loading(position_after(first))
            store.flush()
        self._digests = [{1: store.rocks.memory.digest} for store in self._stores]

    def _move_jobs(self, count):
        def regrouped(execution_ids, number):
            return [each for each in execution_ids if ids.partition_of(each, count) == number]

        jobs, listed = self.jobs, {}
        for job_id in jobs.unfinished:
            parts = [store.get(JOB_PARTS, JOB_PARTS.key(job_id)) for store in self._stores]
            if all(part and part.tally.matched is not None for part in parts):
                self.seen["a job moves after its listing"] += 1
                whole = [each for (of, _), page in jobs._listed.items() if of == job_id for each in page]
                listed |= {(job_id, number): regrouped(whole, number) for number in range(count)}
        unfinished = set().union(*jobs._open.values())
        jobs._open.clear()
        jobs._open.update({number: set(regrouped(unfinished, number)) for number in range(count)})
        jobs._views, jobs._listed, jobs._whole = {}, listed, set(listed)


class MovingWorld(World):
    story = "moving"
    new_oracle = MovingOracle

    def __init__(self, seed):
        super().__init__(seed)
        self.is_embedded, self._new_node, self.partitions = False, Node, self.chance.randint(1, 3)
        self._moments = set()

    def _actions(self):
        return super()._actions() | {self._back_up: 4, self._move: 4, self._run_job: 3}

    def note(self, *parts):
        """Every append to an inbox is noted."""
        super().note(*parts)
        self._moments.add(self._ends())

    def _rebalance(self, untold=None):
        super()._rebalance(untold)
        self.owners += self.owners[:1] * _MOST_PARTITIONS  # The former app's nodes still ask, as they die.

    def _ends(self):
        return tuple(len(inbox.records) for inbox in self.inboxes)

    async def _back_up(self):
        inboxes = self.inboxes

        async def end_of(inbox):
            await asyncio.sleep(self.chance.random() * self.chance.choice([0.002, 0.05]))
            return len(inbox.records)

        async def look():
            return tuple(await asyncio.gather(*map(end_of, inboxes)))

        ends = await cut.find_cut(look, lambda _held: asyncio.sleep(0))
        require(inboxes is not self.inboxes or ends in self._moments, ONE_MOMENT, ends)
        self.oracle.seen["a cut"] += 1

    async def _move(self):
        """It takes no time, so that the clients go straight on with the new app."""
        await asyncio.sleep(self.chance.random() * self.chance.choice([0.05, 1]))
        if not self.weather.is_stormy:
            return
        for node in self.nodes.values():
            node.crash()
        self._copy_control_to_inboxes()
        count = self.chance.randint(1, _MOST_PARTITIONS)
        self.note("the app moves to", count, "partitions")
        self.oracle.seen["a move"] += 1
        with patch("tekhen.node.moving.staging.Rocks", OnMemory):
            staging = Staging(Path("staging"), self.partitions)
        for number, inbox in enumerate(self.inboxes):
            inbox._partition = None  # What is still on its way to the old app no longer counts.
            staging.add_old(number, self.oracle.rows(number))
        staging.repartition(count)

        self.partitions, self._moments = count, set()
        former, self.control = self.control, Stream(self)
        for record in former.records:
            content = json.decode(record.payload, type=ControlRecord)
            if isinstance(content, DeploymentStored):
                content = replace(content, partitions=count)
            self.control.append(json.encode(content), record.time_ms)
        self.inboxes = [Stream(self) for _ in range(count)]
        self.pieces = [snapshots.Pieces(self, inbox) for inbox in self.inboxes]
        for number in range(count):
            self._seed(staging, number)
        self.oracle.move(staging, [inbox.records[0] for inbox in self.inboxes])
        for number, inbox in enumerate(self.inboxes):
            inbox.name, inbox._partition = f"inbox {number}", number
            for record in inbox.records[1:]:
                self.oracle.append(number, record)
        self.nodes = {name: Node(self, name, {}) for name in self.nodes}
        self._rebalance()

    def _copy_control_to_inboxes(self):
        """A restore folds these itself, out of the oracle's sight."""
        log = SimpleNamespace(is_shared=True, control=None, partitions=self.partitions)
        with closing(Registry(Path("control"), log, Options())) as registry:
            for record in self.control.records:
                registry._fold(record)
        for inbox in self.inboxes:
            for event in (*map(activation_event, registry.activations), registry.function_pauses):
                inbox.append(envelopes.encode(event))

    def _seed(self, staging, number):
        async def at_once(act=lambda: None):
            return act()

        inbox = self.inboxes[number]
        stream = SimpleNamespace(
            append=lambda payload: at_once(lambda: inbox.append(payload)),
            end=lambda: at_once(lambda: len(inbox.records)),
        )
        storage = snapshots.SnapshotsLink(SimpleNamespace(world=self, cross_network=at_once), number)
        row = staging.new_state(number, self.partitions).partition
        with (
            patch.object(self.weather, "is_stormy", False),
            patch("tekhen.store.snapshots.in_thread", at_once),
        ):
            for _ in range(2):
                assert not any(seed(stream, storage, staging.new_rows(number), row).__await__())

    async def _through_a_node(self, act):
        """A client may have worked out its partition before a move."""

        def on(node):
            def ask(partition, query):
                if isinstance(query, AwaitExecution | PlanRetry | ChangeJob):
                    any_id = query.event.job_id if isinstance(query, ChangeJob) else query.id
                    partition = ids.partition_of(any_id, node.partitions)
                return node.router.ask(partition, query)

            router = SimpleNamespace(ask=ask, propose=node.router.propose, partitions=node.partitions)
            return act(SimpleNamespace(router=router, registry=node.registry))

        return await super()._through_a_node(on)
