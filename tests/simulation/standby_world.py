"""A run in which the nodes themselves decide who owns what.

The storm takes partitions over at any moment, with and without need, and every usual promise must hold.
Then come drills: one fault at a time in calm weather, each with what it may and may not cause.
"""

import asyncio
import itertools
from collections import Counter
from unittest.mock import patch

from tekhen.formats import envelopes, events
from tekhen.formats.fold import ownership
from tests.simulation.nodes import CURRENT
from tests.simulation.programs import WORK
from tests.simulation.promises import require
from tests.simulation.standby_nodes import SESSION_S, StandbyNode
from tests.simulation.world import World

SETTLES = "each partition ends with one owner, to which all route, and a standby; the spread is even"
QUICK = "a lost owner's partitions are served again within 3 s, and a stopped one's at once"
STEADY = "no partition is taken from an owner that reaches Kafka"
QUIET = "the inbox does not fill with records about owners"
PREPARED = "a node takes a partition from a running owner only once it has caught up"
TAKEN = "a partition whose owner has left the group gets another, whatever else is amiss"
LEASED = "a running attempt outlasts a change of owner"


class StandbyWorld(World):
    story = "standbys"
    settles_within_s = 400  # A node that has gone silent again and again waits for up to 5 minutes.
    drills = (
        "kill",
        "freeze",
        "isolate",
        "vanish",
        "stop",
        "join",
        "cut_link",
        "outage",
        "slow_log",
        "stall",
        "idle",
        "isolate_holders",
        "restart_unheard",
        "kill_on_slow_log",
    )

    def __init__(self, seed):
        super().__init__(seed)
        self.is_embedded, self._new_node = False, StandbyNode
        self.partitions = self.chance.randint(1, 5)
        self.loop = self._loop
        self.starts = itertools.count()
        self.group_seen_s = {}  # when the group last heard from each node
        self.cut_links = []
        self.log_delay_s = self.least_log_delay_s = 0
        self.attempts_hang = False
        # They take turns at being the first, so that a few seeds meet them all.
        self._drills = dict.fromkeys([self.drills[seed % len(self.drills)], self.chance.choice(self.drills)])

    def group_members(self):
        return {name for name, seen_s in self.group_seen_s.items() if self.loop.time() - seen_s < SESSION_S}

    def _fakes(self):
        run = asyncio.Handle._run

        def run_unless_frozen(handle):
            node = handle._context.get(CURRENT)
            if node is None or node.held_up is None or self._is_over:
                run(handle)
            else:
                node.held_up.append(handle)

        yield from super()._fakes()
        yield patch.object(asyncio.Handle, "_run", run_unless_frozen)

    def _unwind(self):
        for node in self.nodes.values():
            node.thaw()
        super()._unwind()

    def _rebalance(self, untold=None):
        while len(self.nodes) < 2:
            self._add_node()

    def _add_node(self):
        name = f"node-{len(self.nodes)}"
        self.note(name, "joins")
        self.nodes[name] = StandbyNode(self, name, {})
        return self.nodes[name]

    async def _overlap(self):
        faults = [self._freeze_for, self._cut_link_for, self._isolate_for, self._stop_and_start, self._seize]
        await self.chance.choice(faults)(self._some_node(), self.chance.choice([0.3, 1.5, 3, 8]))

    async def _freeze_for(self, node, seconds):
        self.note(node.name, "freezes")
        node.freeze()
        await asyncio.sleep(seconds)
        node.thaw()

    async def _cut_link_for(self, node, seconds):
        link = {node.name, self.chance.choice(sorted(self.nodes.keys() - {node.name}))}
        self.note(*sorted(link), "cannot reach each other")
        self.cut_links.append(link)
        await asyncio.sleep(seconds)
        self.cut_links.remove(link)

    async def _isolate_for(self, node, seconds):
        self.note(node.name, "cannot reach the log")
        node.reaches_log.clear()
        await asyncio.sleep(seconds)
        node.reaches_log.set()

    async def _stop_and_start(self, node, _seconds):
        self.note(node.name, "stops")
        await node.stop()
        self.restart(node)

    async def _seize(self, node, seconds):
        """A claim that was held up lands now, whatever its node has done since."""
        await asyncio.sleep(seconds * self.chance.random())
        number = self.chance.randrange(self.partitions)
        claim = events.OwnerChanged(self._ownership(number).epoch, node.id, node.name)
        self.inboxes[number].append(envelopes.encode(claim))

    def _ownership(self, number):
        return ownership.current(self.oracle._stores[number].state())

    def _owners(self):
        return [self._ownership(number).node for number in range(self.partitions)]

    def _ownership_records(self):
        return sum(n for (name, _), n in self.oracle.seen.items() if name.startswith("Owner"))

    def _is_served(self, number, nodes):
        owner = self._ownership(number)
        in_charge = [node for node in nodes if number in node.processor.owned]
        return (
            [node.id for node in in_charge] == [owner.node]
            and in_charge[0].processor.owned[number].responder.is_in_charge
            and all(node.directory.urls.get(number) == owner.url for node in nodes)
        )

    def _is_settled(self):
        nodes, shares = self.nodes.values(), Counter(self._owners())
        held = [node.processor.ownerships() for node in nodes]
        return (
            max(shares.values()) - min(shares[node.id] for node in nodes) <= 1
            and all(self._is_served(number, nodes) for number in range(self.partitions))
            and all(sum(number in each for each in held) == 2 for number in range(self.partitions))
            and all(None not in each.values() for each in held)
            and all(node._stored_partitions() == node.processor.replicas.keys() for node in nodes)
        )

    async def _until(self, holds, within_s, promise):
        deadline = self.loop.time() + within_s
        while not holds():
            held = {name: sorted(node.processor.replicas) for name, node in self.nodes.items()}
            require(self.loop.time() < deadline, promise, f"owners {self._owners()}, replicas {held}")
            await asyncio.sleep(min(within_s / 20, 0.5))

    async def _see_everything_finish(self):
        await super()._see_everything_finish()
        for drill in self._drills:
            await asyncio.sleep(SESSION_S)  # Nodes wait a while after an outage, and records were held up.
            await self._until(self._is_settled, self.settles_within_s, SETTLES)
            self.note("drill", drill)
            await self._submit()
            owner = self.chance.choice([node for node in self.nodes.values() if node.processor.owned])
            await getattr(self, f"_drill_{drill}")(owner)
        await self._until(self._is_settled, self.settles_within_s, SETTLES)
        await super()._see_everything_finish()

    async def _see_served(self, nodes, within_s, promise):
        await self._until(
            lambda: all(self._is_served(n, nodes) for n in range(self.partitions)), within_s, promise
        )

    async def _see_others_serve(self, lost, within_s):
        await self._see_served([node for node in self.nodes.values() if node is not lost], within_s, QUICK)

    async def _see_nothing_move(self, fault, most_records):
        owners, records = self._owners(), self._ownership_records()
        changes = [len(inbox.records) for inbox in self.inboxes]
        over = asyncio.ensure_future(fault)
        calm_checks = 20 * SESSION_S
        while calm_checks := calm_checks - over.done():
            added = self._ownership_records() - records
            if added > most_records:
                break
            await asyncio.sleep(0.05)
        for inbox, first, owner in zip(self.inboxes, changes, owners, strict=True):
            claims = [envelopes.decode(record.payload).event for record in inbox.records[first:]]
            takers = {each.node for each in claims if isinstance(each, events.OwnerChanged)} - {owner}
            require(not takers, STEADY, f"{takers} claimed {inbox.name} from {owner}")
        require(added <= most_records, QUIET, f"{added} records")

    async def _drill_kill(self, owner):
        owner.connected.clear()
        owner.freeze()
        await self._see_others_serve(owner, 3)
        self.restart(owner)

    async def _drill_freeze(self, owner):
        owner.freeze()
        await self._see_others_serve(owner, 3)
        owner.thaw()
        await self._until(lambda: not owner.processor.owned, 0.5, SETTLES)
        await asyncio.sleep(3)
        require(
            not owner.processor.owned, STEADY, "a node that had gone silent took a partition back at once"
        )

    async def _drill_isolate(self, owner):
        """It yields though it cannot read the takeover, so that its worker renews with the new owner."""
        owner.reaches_log.clear()
        await self._see_others_serve(owner, SESSION_S + 3)
        await self._until(lambda: not owner.processor.owned, 0.5, SETTLES)
        owner.reaches_log.set()

    async def _drill_isolate_holders(self, _owner):
        """A partition's owner and standby lose the log, and the others still hear them."""
        if len(self.nodes) < 3:
            self._add_node()
            await self._until(self._is_settled, self.settles_within_s, SETTLES)
        holders = [node for node in self.nodes.values() if 0 in node.processor.replicas]
        for node in holders:
            node.reaches_log.clear()
        await self._see_served([node for node in self.nodes.values() if node not in holders], 12, TAKEN)
        for node in holders:
            node.reaches_log.set()

    async def _drill_restart_unheard(self, owner):
        """It has answered in the inbox, and its address never leaves the group."""
        self.cut_links = [{owner.name, name} for name in self.nodes]
        await asyncio.sleep(3)
        self.cut_links = []
        self.restart(owner)
        await self._see_served(self.nodes.values(), 4, TAKEN)

    async def _drill_kill_on_slow_log(self, owner):
        self.least_log_delay_s = 1
        owner.connected.clear()
        owner.freeze()
        await self._until(lambda: owner.id not in self._owners(), 60, TAKEN)
        self.least_log_delay_s = 0
        self.restart(owner)

    async def _drill_vanish(self, owner):
        """It runs on without any network, so all its leases lapse, and it says so when it is back."""
        trace = await self._start_long_attempts()
        owner.connected.clear()
        await self._see_others_serve(owner, 3)
        await asyncio.sleep(SESSION_S)
        owner.connected.set()
        await asyncio.sleep(1)
        self._end_long_attempts(trace, lost=owner)

    async def _start_long_attempts(self):
        """Returns where in the trace they begin."""
        self.attempts_hang, since = True, len(self.trace)
        for _ in range(8):
            await self._submit(WORK, "[1]")
        await asyncio.sleep(0.1)
        return since

    def _end_long_attempts(self, since, lost=None):
        """An attempt from before may have been lost with a node that the last drill ended."""
        self.attempts_hang = False
        accepted = [parts[1] for _, parts in self.trace[since:] if parts[2:3] == ("accepted",)]
        workers = {
            each.run.run_id: each.run.executor_id
            for each in accepted
            if isinstance(each, events.AttemptStarted)
        }
        for event in accepted:
            if (
                isinstance(event, events.AttemptEnded)
                and event.run_id in workers
                and getattr(event.ending, "lost", False)
            ):
                require(lost is not None and workers[event.run_id] == lost.name, LEASED, event)

    async def _drill_stop(self, owner):
        stopping = asyncio.create_task(owner.stop())
        await self._see_others_serve(owner, 0.5)
        await stopping
        self.restart(owner)

    async def _drill_join(self, _owner):
        """The log is slow, so that catching up takes a while."""
        trace = await self._start_long_attempts()
        ends = [len(inbox.records) for inbox in self.inboxes]
        self.log_delay_s, joiner = 0.2, self._add_node()

        def has_joined():
            for number, owner in enumerate(self._owners()):
                replica = joiner.processor.replicas.get(number)
                folded = replica.store.cache.next_offset if replica else 0
                require(owner != joiner.id or folded >= ends[number], PREPARED, f"{number} at {folded}")
            return joiner.takeovers.has_share.is_set()

        while not has_joined():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await asyncio.sleep(SESSION_S + 1)
        self.log_delay_s = 0
        self._end_long_attempts(trace)

    async def _drill_cut_link(self, owner):
        await self._see_nothing_move(self._cut_link_for(owner, 12), 2 * self.partitions)

    async def _drill_outage(self, _owner):
        """The nodes get the log back seconds apart."""
        outages = [self._isolate_for(node, 10 + 3 * self.chance.random()) for node in self.nodes.values()]
        self.group_seen_s = dict.fromkeys(self.nodes, self.loop.time() + 13)  # The group was away too.
        await self._see_nothing_move(asyncio.gather(*outages), 2 * self.partitions)

    async def _drill_slow_log(self, _owner):
        self.log_delay_s = 3
        await self._see_nothing_move(asyncio.sleep(5), 0)
        self.log_delay_s = 0

    async def _drill_stall(self, owner):
        async def be_busy():
            for _ in range(5):
                await self._freeze_for(owner, 1.2)
                await asyncio.sleep(0.1)

        await self._see_nothing_move(be_busy(), 10 * self.partitions)

    async def _drill_idle(self, _owner):
        await self._see_nothing_move(asyncio.sleep(5), 0)
