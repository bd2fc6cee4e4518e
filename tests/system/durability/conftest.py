import pytest

from tests.harness.engine import Engine
from tests.harness.server import Server


@pytest.fixture
def server(tmp_path):
    """Not yet started."""
    with Server(tmp_path / "server") as server:
        yield server


@pytest.fixture
def engine(server):
    """It works across restarts."""
    return Engine(f"http://{server.env['OBELISK__API__LISTENING_ADDR']}")
