import socket

import pytest

from tekhen.outbound import Outbound
from tests.harness.mock_http import MockHttp


@pytest.fixture
async def outbound():
    async with Outbound() as outbound:
        yield outbound


@pytest.fixture
def mock():
    with MockHttp() as mock:
        yield mock


@pytest.fixture
def other():
    with MockHttp() as mock:
        yield mock


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Each of them leads to the mocks."""
    names = []

    def resolve(name, port, *_, **__):
        names.append(name)
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names
