"""`make cluster`: a broker and two nodes that run the example, until Ctrl-C."""

import os
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.harness.broker import Broker, broker_tools
from tests.harness.server import Server
from tests.harness.tools import lack_of

_EXAMPLE = Path(__file__).parents[2] / "examples" / "trip" / "deployment.toml"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_NEXT_STEPS = """
The cluster is ready. In another terminal, book a trip through one node and list it through the other:

  export PATH={bin}:"$PATH" OBELISK_API_TOKEN={token}
  tekhen execution submit --follow -a {first.url} .../planner.book '["Lisbon", 200]'
  tekhen execution list -a {second.url}
  tekhen topics check --kafka {broker}

Kill the first node. Within seconds the second has taken over its work:

  kill -9 {first.process.pid}
  tekhen execution submit --follow -a {second.url} .../planner.book '["Oslo", 200]'

With kcat, watch results arrive: kcat -C -b {broker} -t tekhen.results
The logs are in {folder}. Ctrl-C stops everything and removes that folder."""


def _run(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tekhen-cluster-")))
    print("Starting a broker. The first time, it has to be downloaded.", flush=True)
    broker = stack.enter_context(Broker(folder / "broker")).start()
    print("Starting two nodes.", flush=True)
    token = secrets.token_hex(16)
    env = {"TEKHEN_KAFKA": broker.address, "TEKHEN_CLUSTER_SECRET": secrets.token_hex(32)}
    nodes = [Server(folder / f"node-{number}", env=env | {"OBELISK_API_TOKEN": token}) for number in (1, 2)]
    for node in nodes:
        stack.callback(node.launch("-d", _EXAMPLE).kill)
    first, second = (node.wait_until_ready() for node in nodes)
    places = {"bin": shlex.quote(os.path.dirname(sys.executable)), "folder": folder}
    print(
        _NEXT_STEPS.format(first=first, second=second, broker=broker.address, token=token, **places),
        flush=True,
    )
    while True:
        signal.pause()


def _interrupt(*_):
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # A second one must not cut the cleaning up short.
    raise KeyboardInterrupt


def main():
    if lacking := [lack_of(tool) for tool in broker_tools() if not shutil.which(tool)]:
        sys.exit("\n".join(lacking))
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _run(stack)
    print("\nThe cluster has stopped.")


if __name__ == "__main__":
    main()
