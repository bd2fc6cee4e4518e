"""A registry on an embedded log, and deployments that share their one file."""

from contextlib import asynccontextmanager, closing

from tekhen.deployment.model import Package, digest_of
from tekhen.deployment.verify import Options, verify
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.node.services import open_services
from tekhen.registry.registry import Registry
from tests.harness import traces

MANIFEST = """
[[activity_js]]
ffqn = "t:d/work.say"
location = "say.js"
return_type = "result<string>"
"""
MARKER = traces.new_marker()
SHARED = f"export default () => '{MARKER}';".encode()


def deployment(comment):
    manifest = f'# {comment}{MANIFEST}content_digest = "{digest_of(SHARED)}"\n'
    return verify(Package(manifest, {"say.js": SHARED}), Options())


@asynccontextmanager
async def opened(folder):
    async with open_services() as services:
        log = services.enter_context(closing(EmbeddedLog(folder / "log")))
        registry = services.enter_context(closing(Registry(folder / "control", log, Options())))
        await services.start(log.serve())
        await services.start(registry.serve())
        await registry.catch_up()
        yield registry, log.control
