"""One suite for every way of running the engine. A test module names its deployment `APP`."""

import pytest

from tests.harness.engine import Engine
from tests.harness.server import Server

MODES = {
    "parked": {},
    "evicted": {"OBELISK__WORKFLOWS__REPLAY_EVERY_STEP": "true"},
}


@pytest.fixture(scope="module", params=MODES)
def engine(request, tmp_path_factory):
    """A running engine, shared by the module's tests. A module's `ENV` adds to its environment."""
    folder = tmp_path_factory.mktemp("engine")
    manifest = request.module.APP.write(folder / "app")
    env = MODES[request.param] | getattr(request.module, "ENV", {})
    with Server(folder, env=env) as server:
        yield Engine(server.start("-d", manifest).url)
        assert server.is_running, server.output
