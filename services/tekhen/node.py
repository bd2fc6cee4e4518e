"""Wires a log, the store and the three services into a running node."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aiohttp import web
from ulid import ULID

from tekhen.core import limits
from tekhen.deployment.mistakes import InvalidDeployment
from tekhen.deployment.model import Deployment
from tekhen.deployment.settings import Listener, Settings
from tekhen.deployment.verify import Options, verify
from tekhen.gateway.app import Gateway, create_app
from tekhen.log.embedded import EmbeddedLog, LocalOffers
from tekhen.processor.service import Processor
from tekhen.processor.workflows import Workflows
from tekhen.sandbox.supervisor import Sandbox
from tekhen.store.folder import DataFolder
from tekhen.store.registry import Registry
from tekhen.worker.service import Worker

log = logging.getLogger(__name__)

_BACKLOG = 1024
_REQUEST_GRACE_S = 1.0


class StartError(Exception):
    """The node cannot start. The message says why."""


@dataclass(frozen=True)
class NodeConfig:
    data_dir: Path
    settings: Settings
    options: Options
    token_hashes: frozenset[str] | None  # None: no client is asked for a token
    deployment: Deployment | None = None
    description: str | None = None


class Node:
    def __init__(self, config: NodeConfig) -> None:
        self.api_url: str | None = None
        self.deployment_id: str | None = None
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.stopping = asyncio.Event()
        self._config = config
        self._services = asyncio.TaskGroup()
        self.life = asyncio.create_task(self._live())

    async def failure(self) -> None:
        """Waits for the node to fail, and raises the cause."""
        await asyncio.shield(self.life)

    async def _live(self) -> None:
        try:
            async with self._services, AsyncExitStack() as stack:
                worker = await self._start(stack)
                self.ready.set_result(None)
                await self.stopping.wait()
                await worker.drain()
        except BaseExceptionGroup as group:
            raise _first_cause(group) from None

    @asynccontextmanager
    async def _serving(self, service: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """A service that fails takes the node down. Services stop in the reverse order of their start."""
        task = self._services.create_task(service)
        try:
            await asyncio.sleep(0)
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _start(self, stack: AsyncExitStack) -> Worker:
        config, cells = self._config, self._config.settings.limits
        enter = stack.enter_async_context
        folder = DataFolder(config.data_dir)
        # Both come before any storage is opened, so a start that is refused changes nothing.
        stack.enter_context(folder.locked())
        api = stack.enter_context(_listening(config.settings.api)) if config.settings.api.enabled else None

        sandbox = await enter(
            Sandbox(
                workflow_memory_bytes=cells.workflows.v8.memory_bytes,
                activity_memory_bytes=cells.activities.v8.memory_bytes,
            )
        )
        embedded = stack.enter_context(closing(EmbeddedLog(folder.log)))
        await enter(self._serving(embedded.serve()))
        registry = stack.enter_context(
            closing(Registry(folder.state / "control", embedded.control, config.options))
        )
        await enter(self._serving(registry.serve()))
        await self._deploy(registry, sandbox)

        executor_id, offers = f"Exr_{ULID()}", LocalOffers()
        keep_parked = not config.settings.workflows.replay_every_step
        workflows = Workflows(
            sandbox, registry, executor_id, lanes=cells.workflows.v8.slots, keep_parked=keep_parked
        )
        await enter(self._serving(workflows.serve()))
        processor = Processor(folder.state, embedded.partitions, registry, workflows, offers)
        for number in range(embedded.partitions):
            await enter(
                self._serving(processor.own(number, embedded.inbox(number), processor, workers_survive=False))
            )
        await processor.wait_until_in_charge()

        worker = Worker(sandbox, registry, offers, processor, executor_id, slots=cells.activities.v8.slots)
        await enter(self._serving(worker.serve()))
        if api is not None:
            gateway = Gateway(
                owners=processor,
                deployments=registry,
                token_hashes=config.token_hashes,
                value_limit=cells.max_persisted_value_size_bytes,
                max_body_bytes=cells.max_transport_message_size_bytes,
                readiness=lambda: "it is stopping" if self.stopping.is_set() else None,
            )
            self.api_url = await enter(_answering(create_app(gateway), api))
        return worker

    async def _deploy(self, registry: Registry, sandbox: Sandbox) -> None:
        await registry.catch_up()
        deployment = self._config.deployment
        if deployment is not None:
            if registry.id_of(deployment.package) is None and (mistakes := await sandbox.check(deployment)):
                raise InvalidDeployment(mistakes)
            await registry.activate(await registry.store(deployment, self._config.description))
        elif registry.active_id is not None:
            # Strictly, since the variables that it needs may be missing this time.
            registry.remember(
                registry.active_id, verify(registry.package(registry.active_id), self._config.options)
            )
        else:
            log.warning("there is no deployment yet: start with -d deployment.toml to have functions to run")
        self.deployment_id = registry.active_id


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@contextmanager
def _listening(listener: Listener) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    try:
        bound = socket.create_server((listener.host, listener.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0].lower()
        raise StartError(
            f"cannot listen on {listener.listening_addr}: {cause}. "
            "Choose another address with OBELISK__API__LISTENING_ADDR, or api.listening_addr in server.toml"
        ) from None
    with bound:
        yield bound


@asynccontextmanager
async def _answering(app: web.Application, bound: socket.socket) -> AsyncIterator[str]:
    host, port = bound.getsockname()[:2]
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        access_log=None,
        shutdown_timeout=_REQUEST_GRACE_S,
        max_line_size=8 * limits.ID_CHARS,  # room for a percent-encoded id in both path and query
    )
    await runner.setup()
    try:
        await web.SockSite(runner, bound, backlog=_BACKLOG).start()
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def run_node(config: NodeConfig) -> AsyncIterator[Node]:
    node = Node(config)
    try:
        await asyncio.wait([node.ready, node.life], return_when=asyncio.FIRST_COMPLETED)
        if node.ready.done():
            yield node
    finally:
        node.stopping.set()
        if not node.ready.done():
            node.life.cancel()
        await node.life


async def check_code(deployment: Deployment) -> None:
    """Compiles every module in V8, which finds what reading the imports does not."""
    async with Sandbox() as sandbox:
        if mistakes := await sandbox.check(deployment):
            raise InvalidDeployment(mistakes)


async def load_stored(data_dir: Path, options: Options) -> Deployment | None:
    """Verifies the deployment that is active in a data folder."""
    folder = DataFolder(data_dir)
    if not folder.log.exists():
        return None
    with (
        folder.locked(),
        closing(EmbeddedLog(folder.log)) as embedded,
        closing(Registry(folder.state / "control", embedded.control, options)) as registry,
    ):
        try:
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(registry.serve())
                await registry.catch_up()
                following.cancel()
        except BaseExceptionGroup as group:
            raise _first_cause(group) from None
        return None if registry.active_id is None else verify(registry.package(registry.active_id), options)


def erase(data_dir: Path) -> None:
    DataFolder(data_dir).erase()
