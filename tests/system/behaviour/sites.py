"""An engine with its webhook listeners, on either log. On Kafka the gateway owns no partition."""

from contextlib import ExitStack, contextmanager

from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.hooks import Hooks
from tests.harness.ports import free_port
from tests.harness.server import Server

LOGS = ("parked", "kafka")


class Site:
    def __init__(self, servers, arguments):
        self.servers = servers
        self.gateway = servers[0]
        self.hooks = Hooks(self.gateway)
        self.api = Engine(f"http://{self.gateway.env['OBELISK__API__LISTENING_ADDR']}")
        self.arguments = arguments

    def start(self):
        stopped = [server.launch(*self.arguments) for server in self.servers if not server.is_running]
        for server in stopped:
            server.wait_until_ready()

    def crash_and_restart(self, servers):
        for server in servers:
            server.kill()
        self.start()


@contextmanager
def open_site(request, folder, *arguments, env=None):
    """The nodes find the gateway's two URLs in `API_URL` and `HOOKS_URL`."""
    api, hooks = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    env = {"API_URL": f"http://{api}", "HOOKS_URL": f"http://{hooks}", **(env or {})}
    addresses = {"OBELISK__API__LISTENING_ADDR": api, "OBELISK__EXTERNAL__LISTENING_ADDR": hooks}
    with ExitStack() as stack:
        if request.param == "kafka":
            cluster = stack.enter_context(Cluster(folder, request.getfixturevalue("broker").address, env=env))
            public = {"OBELISK__WEBHOOKS__PUBLIC_URL": env["HOOKS_URL"]}
            servers = [cluster.node("gateway", addresses), cluster.node("processor,worker", public)]
        else:
            servers = [stack.enter_context(Server(folder, env=env | addresses))]
        site = Site(servers, arguments)
        site.start()
        yield site
        for server in servers:
            assert server.is_running, server.output
