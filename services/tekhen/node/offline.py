"""What can be done without a running node."""

from contextlib import closing
from pathlib import Path

from tekhen.deployment.model import Deployment
from tekhen.deployment.verify import Options, verify
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.node.data_folder import DataFolder
from tekhen.node.services import open_services
from tekhen.registry.registry import Registry
from tekhen.sandbox.server.supervisor import Sandbox


async def check_code(deployment: Deployment) -> None:
    """Compiles every module in V8, which finds what reading the imports does not."""
    async with Sandbox() as sandbox:
        await sandbox.require_compiling(deployment)


async def load_stored(data_dir: Path, options: Options) -> Deployment | None:
    """Verifies the deployment that is active in an embedded engine's data folder."""
    folder = DataFolder(data_dir)
    if not folder.log.exists() and not folder.state.exists():
        return None
    async with open_services() as services:
        services.enter_context(folder.locked())
        embedded = services.enter_context(closing(EmbeddedLog(folder.embedded_log())))
        registry = services.enter_context(closing(Registry(folder.control_state, embedded, options)))
        await services.start(registry.serve())
        await registry.catch_up()
        return None if registry.active_id is None else verify(registry.package(registry.active_id), options)


def erase(data_dir: Path) -> None:
    DataFolder(data_dir).erase()
