"""One simulated run: clients, faults, and then calm."""

import asyncio
import itertools
import random
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from tekhen.formats import events, history, ids, limits
from tekhen.formats.jobs import JobFilter, JobSpec
from tekhen.formats.outputs import Delivery
from tekhen.formats.values import Ok, Run
from tekhen.log.streams import Record
from tekhen.protocol import bounds
from tekhen.protocol.actions import identified
from tekhen.protocol.errors import Unavailable
from tekhen.protocol.queries import LISTED_STATES, AwaitExecution, ChangeJob, PlanRetry
from tekhen.protocol.retry import until_answered
from tekhen.registry.function_pauses import set_pause
from tests.simulation import oracle, promises, snapshots
from tests.simulation.disk import BufferedOnMemory, MemoryRocks, OnMemory
from tests.simulation.loop import VirtualLoop
from tests.simulation.nodes import CURRENT, LOG_FOLDER, LoneNode, Node
from tests.simulation.programs import CANCELLABLE, DEPLOYMENTS, FLOW, POISON, REPLY, VERSIONS, WORK

_EPOCH_S = 1_900_000_000
_ACTIONS = 24
# An attempt that kills its node goes round over 30 times, and a queue runs its sleeping workflows one by one.
_CALM_S = 3000
_DAY_S = 24 * 60 * 60


class Weather:
    def __init__(self, chance):
        self.is_stormy = False
        self._chance = chance

    def strikes(self, probability):
        return self.is_stormy and self._chance.random() < probability

    def long_delay_s(self):
        return self._chance.choice([0.01, 0.3, 4]) * self._chance.random()

    def delay_s(self):
        return self.long_delay_s() if self.strikes(0.03) else self._chance.random() * 0.004


class Stream:
    def __init__(self, world, partition=None):
        self.name = "control" if partition is None else f"inbox {partition}"
        self.records = []
        self.first = 0  # Nodes cannot read those below it.
        self.segment_starts = [0]
        self.grown = asyncio.Event()
        self._world, self._partition = world, partition

    def append(self, payload, time_ms=None):
        world = self._world
        record = Record(
            len(self.records), time_ms or int(world.wall_s(world.log_clock_offset_s) * 1000), payload
        )
        self.records.append(record)
        self.grown.set()
        if self._partition is not None:
            try:
                event, verdict = world.oracle.append(self._partition, record)
                world.note(f"{self._partition}:{record.offset}", event, verdict.code.value, verdict.message)
            except promises.Violation as violation:
                world.note(f"{self._partition}:{record.offset}", payload.decode())
                world.fail(violation)
        return record.offset


class World:
    close_steps = (2, limits.CLOSE_STEPS)
    new_oracle = oracle.Oracle
    job_actions = ("cancel", "unpause")
    deployments = DEPLOYMENTS
    gc = None
    may_close_segments = True
    story = "plain"

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.weather = Weather(self.chance)
        self.is_embedded = self.chance.random() < 0.25
        self.partitions = 1 if self.is_embedded else self.chance.randint(1, 3)
        self._new_node = LoneNode if self.is_embedded else Node
        self.cron_value_limit = self.chance.choice([None, limits.DEFAULT_VALUE_BYTES])  # None: none fire
        self.max_backlog = self.chance.choice([bounds.DEFAULT_BACKLOG] * 3 + [4])
        self.log_clock_offset_s = 0.0
        self.trace = []
        self.violation = None
        self.nodes = {}
        self._loop = VirtualLoop()
        self._roots = 0
        self._deliveries = itertools.count()
        self._is_over = False

    def wall_s(self, offset_s):
        return _EPOCH_S + self._loop.time() + offset_s

    def note(self, *parts):
        self.trace.append((self._loop.time(), parts))

    def fail(self, violation):
        if self.violation is None and not self._is_over:
            self.violation = violation
            self._loop.stop()

    def run(self):
        """Sets `violation` if a promise was broken."""
        with ExitStack() as stack:
            for fake in self._fakes():
                stack.enter_context(fake)
            story = self._loop.create_task(self._story())
            story.add_done_callback(lambda _: self._is_over or self._loop.stop())
            self._loop.run_forever()
            self._is_over, trace = True, self.trace.copy()
            error = story.exception() if story.done() else None
            self._unwind()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if error is not None and not isinstance(error, promises.Violation):
            raise error
        self.violation, self.trace = self.violation or error, trace
        return self

    def _fakes(self):
        def wall_ns():
            return int(self.wall_s(CURRENT.get().clock_offset_s if CURRENT.get() else 0) * 1e9)

        def open_rocks(folder):
            return CURRENT.get().open_rocks(folder) if CURRENT.get() else MemoryRocks(folder)

        def random_bytes():
            return self.chance.randbytes(16)

        yield patch.object(time, "time_ns", wall_ns)
        yield patch.object(time, "monotonic", self._loop.time)
        # A snapshot's digest covers the ticket of the record before it.
        prefixes = (f"{number}-" for number in itertools.count())
        yield patch(
            "tekhen.processor.proposals.secrets", SimpleNamespace(token_urlsafe=lambda _: next(prefixes))
        )
        yield patch.object(limits, "CLOSE_STEPS", self.chance.choice(self.close_steps))
        yield patch.multiple(limits, JOB_PAGE_IDS=3, JOB_BATCH_IDS=2, JOB_PAGES_REMOVED=1)
        yield patch.object(time, "perf_counter", self._loop.time)
        yield patch.object(OnMemory, "find", open_rocks)
        yield patch("tekhen.store.cache.BufferedRocks", BufferedOnMemory)
        yield patch("tekhen.store.buffered._BUFFER_KEYS", self.chance.choice([1, 1, 40, 2000]))
        yield patch("tekhen.log.embedded.log.LogRocks", OnMemory)
        yield patch(
            "tekhen.log.embedded.log.PieceFiles",
            lambda folder: snapshots.FilesInMemory(CURRENT.get(), folder),
        )
        yield patch("tekhen.store.snapshot_chunks._CHUNK_ROWS", self.chance.choice([64, 4096]))
        yield patch("tekhen.log.embedded.log._QUICK_SYNC_S", self.chance.choice([0, 0.001]))
        yield patch(
            "tekhen.registry.registry.verify_and_link",
            lambda package, _: self.deployments[VERSIONS[package.digest]],
        )
        yield patch("tekhen.registry.registry.ULID", lambda: ids.derived_id(random_bytes())[2:])
        yield patch("tekhen.protocol.runs.token_bytes", random_bytes)
        yield patch("tekhen.protocol.actions.token_bytes", random_bytes)

    def _unwind(self):
        self._loop.set_exception_handler(lambda *_: None)
        for node in self.nodes.values():
            node.is_dead = True
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    async def _story(self):
        self.oracle = self.new_oracle(self.partitions, publishes=not self.is_embedded)
        self.control = Stream(self)
        self.inboxes = [Stream(self, number) for number in range(self.partitions)]
        self.pieces = [snapshots.Pieces(self, inbox) for inbox in self.inboxes]
        for number in range(1 if self.is_embedded else self.chance.randint(1, 3)):
            self.nodes[f"node-{number}"] = self._new_node(self, f"node-{number}", {})
        self._rebalance()
        await self._deploy()
        await asyncio.sleep(0.1)
        self.weather.is_stormy = True

        weights = self._actions()
        async with asyncio.TaskGroup() as clients:
            for count in range(_ACTIONS):
                action = self.chance.choices(list(weights), weights.values())[0]
                clients.create_task((action if count else self._submit)())
                await asyncio.sleep(self.chance.choice([0.005, 0.05, 0.5]) * self.chance.random())
            self._calm_down()
        await self._see_the_cron_go_on()
        await self._deploy(self.deployments[-1])  # It has none.
        await self._see_everything_finish()
        self.oracle.check_replays()

    def _actions(self):
        """With their weights."""
        return {
            self._submit: 3,
            self._answer: 3,
            self._answer_on_topic: 2,
            self._cancel: 3,
            self._terminate: 1,
            self._retry: 2.5,
            self._pause: 2,
            self._run_job: 0.7,
            self._pause_cron: 0.5,
            self._pause_function: 0.7,
            self._retry_now: 1.5,
            self._unpause_failed: 1.5,
            self._deploy: 1.5,
            self._watch: 2,
            self._serve_webhook: 1,
            self._deliver_late: 3,
            self._crash: 3,
            partial(snapshots.take_and_trim, self): 3,
            self._cut_off: 1,
            self._overlap: 2,
            self._jump_clock: 1,
            self._run_a_day_ahead: 0.3,
            self._submit_poison: 0.03,
        }

    def _calm_down(self):
        self.note("faults stop")
        self.weather.is_stormy = False
        self._rebalance()

    async def _see_the_cron_go_on(self):
        deadline, firings = self._loop.time() + _CALM_S, self.oracle.crons.firings
        if self.cron_value_limit is not None:
            await self._deploy(self.chance.choice(self.deployments[:-1]))
            await asyncio.sleep(self.chance.choice([0, 5]))
            while self.oracle.crons.firings == firings:
                promises.require(self._loop.time() < deadline, promises.LIVE, "the cron entry")
                for driver in list(self.oracle.crons.paused):
                    await self._ask(events.UnpauseRequested(driver))
                await asyncio.sleep(1)

    async def _see_everything_finish(self):
        deadline = self._loop.time() + _CALM_S
        while left := [
            *self.oracle.unfinished,
            *self.oracle.jobs.unfinished,
            *self.oracle.unpublished(),
            *self.oracle.answers.waiting_in_vain(),
        ]:
            promise = promises.PUBLISHED if self.oracle.unpublished() else promises.EARLY_ANSWER
            promise = promises.LIVE if self.oracle.unfinished or self.oracle.jobs.unfinished else promise
            promises.require(self._loop.time() < deadline, promise, left)
            await self._unpause_failed()
            await asyncio.sleep(1)

    def _some_node(self):
        return self.chance.choice(list(self.nodes.values()))

    def _rebalance(self, untold=None):
        told = [node for node in self.nodes.values() if node is not untold] or [untold]
        self.owners = [self.chance.choice(told).name for _ in range(self.partitions)]
        self.note("owners", self.owners)
        for node in told:
            node.processor.assign(frozenset(n for n, name in enumerate(self.owners) if name == node.name))

    def send_offer(self, offer):
        for _ in range(self.chance.choice([0, 2]) if self.weather.strikes(0.1) else 1):
            self._loop.call_later(self.weather.delay_s(), self._some_node().received.put, offer)

    async def _through_a_node(self, act):
        async def once():
            node = self._some_node()
            try:
                answer = await asyncio.wait_for(node.spawn(act(node)), 10)
            except TimeoutError:
                raise Unavailable from None
            if node.is_dead:
                raise Unavailable
            return answer

        return await until_answered(once)

    async def _ask(self, event):
        event = identified(event)
        return await self._through_a_node(lambda node: node.router.propose(event))

    def _new_root(self):
        self._roots += 1
        return f"E_{self._roots:026}"

    async def _submit_poison(self):
        await self._submit(WORK, POISON)

    async def _submit(self, ffqn=None, params=None):
        root, params = self._new_root(), params or f'[{self.chance.randrange(10_000)},0,""]'
        verdict = await self._ask(
            events.Submitted(root, ffqn or self.chance.choice([FLOW, CANCELLABLE]), params)
        )
        if verdict.code is events.VerdictCode.OVERLOADED:
            return
        promises.require(
            verdict.succeeded and self.oracle.entries.get(root), promises.ONCE, f"{root}: {verdict}"
        )

    def _pick(self, *ffqns):
        fitting = [key for key, ffqn in self.oracle.unfinished.items() if not ffqns or ffqn in ffqns]
        return self.chance.choice(fitting or [f"E_{1:026}.g:1_1"])

    async def _answer(self):
        stub, value = self._pick(REPLY), str(self.chance.randrange(2))
        if (await self._ask(events.StubAnswered(stub, "ok", value))).succeeded:
            results = map(self.oracle.results.get, self.oracle.retries.places_of(stub))
            kept = [getattr(result, "value", None) for result in results]
            promises.require(value in kept, promises.FINAL, f"{stub} was answered {value}, and has {kept}")

    async def _answer_on_topic(self):
        """It guesses at a stub of a run that is under way, or is the next to be submitted."""
        root = f"E_{self._roots + self.chance.randrange(2):026}"
        stub, value = ids.child_id(root, f"g:{self.chance.randint(1, 2)}", 1), str(self.chance.randrange(2))
        answer = events.StubAnswered(
            stub, "ok", value, Delivery("fulfilments", 0, next(self._deliveries), 0, b"")
        )
        await self._ask(answer)
        await asyncio.sleep(self.weather.long_delay_s())
        await self._ask(answer)

    async def _serve_webhook(self):
        """Its handler calls an activity, and then responds or is never heard of again."""
        root, function = self._new_root(), self.deployments[0].functions[WORK]
        deployment_id = self._some_node().registry.active_id
        if deployment_id is None:
            return
        handler = events.WebhookHandler(
            Run("gateway", root), deployment_id, "hook", function.component_digest, 30_000, 1000
        )
        call = history.ChildRequest("o:1", 1, WORK, "[1]")
        if (await self._ask(events.WebhookReported(root, 1, handler, ask=call))).succeeded:
            promises.require(self.oracle.entries.get(f"{root}.o:1_1"), promises.ONCE, f"the call of {root}")
            await asyncio.sleep(self.weather.long_delay_s())
            if self.chance.random() < 0.7:
                await self._ask(events.WebhookReported(root, 2, handler, result=Ok()))

    async def _run_job(self):
        job_id = f"Job_{ids.derived_id(self.chance.randbytes(8))[2:]}"
        unfinished = JobFilter(
            states=tuple(state for state in LISTED_STATES if not state.startswith("finished")),
            kinds=("workflow", "activity", "external", "stub", "webhook"),
            with_children=True,
        )
        action, per_second = self.chance.choice(self.job_actions), self.chance.choice([None, 5.0])
        changes = [events.JobCreated(job_id, JobSpec(action, unfinished, per_second=per_second))]
        if self.chance.random() < 0.2:
            changes.append(events.JobStopRequested(job_id))
        home = ids.partition_of(job_id, self.partitions)
        for query in map(ChangeJob, changes):
            await self._through_a_node(lambda node, query=query: node.router.ask(home, query))
            await asyncio.sleep(self.weather.long_delay_s())

    async def _pause_cron(self):
        if self.oracle.drivers:
            await self._ask(events.PauseRequested(self.chance.choice(self.oracle.drivers)))

    async def _pause_function(self):
        ffqn = self.chance.choice([WORK, WORK, FLOW, None])
        await self._set_function_pause(ffqn, paused=True)
        await asyncio.sleep(self.weather.long_delay_s())
        await self._set_function_pause(ffqn, paused=False)

    async def _set_function_pause(self, ffqn, paused):
        before = len(self.control.records)
        await self._through_a_node(lambda node: set_pause(node.registry, node.router, ffqn, paused=paused))
        offsets = [each.control_offset for each in self.oracle.function_pauses]
        promises.require(min(offsets) >= before, promises.DURABLE, f"a pause was answered at {offsets}")

    async def _watch(self):
        target = self._pick()
        query, partition = AwaitExecution(target, 3000), ids.partition_of(target, self.partitions)
        if snapshot := await self._through_a_node(lambda node: node.router.ask(partition, query)):
            self.oracle.check_seen(snapshot.execution)

    async def _cancel(self, target=None):
        await self._ask(events.CancelRequested(target or self._pick()))

    async def _terminate(self, target=None):
        await self._ask(events.TerminateRequested(target or self._pick()))

    async def _retry(self, run=None):
        """It takes a failed run, or stops one. It may act on the retry while that is being copied."""
        results, done = self.oracle.results, self.oracle.retries.successors
        failed = [run for run, result in results.items() if not isinstance(result, Ok) and run not in done]
        run = run or ids.root_id(self.chance.choice([*failed, self._pick(FLOW, CANCELLABLE)]))
        if run not in results:
            await self._terminate(run)
            await asyncio.sleep(self.chance.choice([0.05, 1]))
        if run not in results or self.oracle.entries[run][0].params == POISON:
            return
        start = self.chance.choice([None] * 4 + ["start", self.chance.randrange(12)])
        query, partition = PlanRetry(run, start), ids.partition_of(run, self.partitions)
        plan = await self._through_a_node(lambda node: node.router.ask(partition, query))
        if plan is None:  # It has been deleted.
            return
        verdict = plan.verdict or await self._ask(events.RetryRequested(run, start, tuple(plan.cuts)))
        promises.require(verdict.code is not events.VerdictCode.MALFORMED, promises.SOUND, plan)
        if verdict.succeeded:
            promises.require(self.oracle.entries.get(verdict.execution_id), promises.ONCE, verdict)
            if meddle := self.chance.choice([None, None, None, self._pause, self._cancel, self._terminate]):
                await meddle(verdict.execution_id)

    async def _pause(self, target=None):
        target = target or self._pick()
        await self._ask(events.PauseRequested(target))
        await asyncio.sleep(self.weather.long_delay_s())
        await self._ask(events.UnpauseRequested(target))

    async def _retry_now(self):
        await self._ask(events.RetryNowRequested(self._pick(WORK)))

    async def _unpause_failed(self):
        for target in sorted(self.oracle.paused_on_failure & self.oracle.unfinished.keys()):
            await self._ask(events.UnpauseRequested(target))

    async def _deliver_late(self):
        """A producer's retry that was stuck: any earlier records are appended again."""
        inbox = self.chance.choice(self.inboxes)
        if not self.is_embedded:
            await asyncio.sleep(self.weather.long_delay_s())
            actions = [record for record in inbox.records if b'"action_id"' in record.payload]
            for records in (inbox.records, actions):
                for record in self.chance.sample(records, min(len(records), 4)):
                    inbox.append(record.payload)

    async def _deploy(self, deployment=None):
        deployment = deployment or self.chance.choice(self.deployments)

        async def apply(node):
            await node.registry.catch_up()
            await node.registry.activate(await node.registry.store(deployment, None))

        await self._through_a_node(apply)

    async def _crash(self):
        for _ in range(self.chance.randrange(8)):  # to land between any two steps of the others
            await asyncio.sleep(0)
        self.restart(self._some_node())

    def restart(self, node):
        if node.is_dead:
            return
        name, disk = node.name, node.crash()
        is_wiped = self.chance.random() < 0.3
        self.note(name, "loses its disk" if is_wiped else "crashes")
        kept = {path: rocks for path, rocks in disk.items() if path == LOG_FOLDER or not is_wiped}
        self.nodes[name] = self._new_node(self, name, kept)
        self._rebalance()

    async def _cut_off(self):
        node = self._some_node()
        self.note(node.name, "is cut off")
        node.connected.clear()
        self._rebalance(untold=node)
        await asyncio.sleep(self.chance.choice([0.5, 8]))
        if not node.is_dead:
            node.connected.set()
        await asyncio.sleep(self.weather.long_delay_s())
        self._rebalance()

    async def _overlap(self):
        node = self._some_node()
        self.note(node.name, "goes on as an owner")
        self._rebalance(untold=node)

    async def _jump_clock(self):
        node, jump_s = self._some_node(), self.chance.uniform(-20, 20)
        if self.chance.random() < 0.5:
            self.log_clock_offset_s += jump_s
        else:
            node.clock_offset_s += jump_s
        self.note("a clock jumps", round(jump_s, 3))

    async def _run_a_day_ahead(self):
        """The log's clock does, or one node's, or both."""
        node, (log_s, node_s) = (
            self._some_node(),
            self.chance.choice([(_DAY_S, 0), (0, _DAY_S), (_DAY_S, _DAY_S)]),
        )
        for sign in (1, -1):
            self.note("clocks jump", sign * log_s, sign * node_s)
            self.log_clock_offset_s += sign * log_s
            node.clock_offset_s += sign * node_s
            await asyncio.sleep(12 if sign > 0 else 0)

    def report(self, seed, lines=60):
        steps = [f"{at_s:9.3f}  {' '.join(map(str, parts))}"[:240] for at_s, parts in self.trace[-lines:]]
        again = f"python -m tests.simulation --story {self.story} --first {seed} --seeds 1 --trace"
        return "\n".join([*steps, f"seed {seed}: {self.violation or 'passed'}", f"again: {again}"])
