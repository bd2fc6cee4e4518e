"""A real broker: Redpanda where Docker runs, otherwise Apache Kafka."""

import shutil
import tempfile
import threading
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from xmlrpc.client import ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from aiokafka.admin import AIOKafkaAdminClient

from tests.harness.broker_kafka import ApacheKafka
from tests.harness.broker_redpanda import Redpanda, docker_runs


def broker_tools():
    """The programs that `Broker` needs here."""
    return () if docker_runs() else ("java", "mvn")


def Broker(folder: Path):
    """It has `address`, `start()`, `stop()` and `kill()`, and keeps its port and data over a restart.

    Use it in a `with` block, which does not start it but does end it.
    """
    return Redpanda() if docker_runs() else ApacheKafka(folder)


@asynccontextmanager
async def admin_client(address):
    client = AIOKafkaAdminClient(bootstrap_servers=address)
    try:
        await client.start()
        yield client
    finally:
        await client.close()


class SharedBroker(NamedTuple):
    """Others use it too, so it cannot be stopped."""

    address: str


class BrokerProvider:
    """Starts one broker when first asked. It lives in pytest's main process, which outlives the workers."""

    def __init__(self):
        self._address = None
        self._cleanup = ExitStack()
        self._server = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False)
        self._server.register_function(self._lend, "lend")
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def _lend(self):
        if self._address is None:
            folder = Path(tempfile.mkdtemp(prefix="tekhen-broker-"))
            self._cleanup.callback(shutil.rmtree, folder)
            self._address = self._cleanup.enter_context(Broker(folder)).start().address
        return self._address

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._cleanup.close()


def borrow(lender_url):
    with ServerProxy(lender_url) as lender:
        return SharedBroker(lender.lend())
