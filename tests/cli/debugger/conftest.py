from contextlib import closing

import pytest

from tests.cli.debugger.shop import APP, Operator
from tests.harness.cluster import Cluster
from tests.harness.server import Server


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return APP.write(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="package")
def embedded(tmp_path_factory, manifest):
    with (
        Server(tmp_path_factory.mktemp("embedded")) as server,
        closing(Operator(server.start("-d", manifest))) as operator,
    ):
        yield operator


@pytest.fixture(scope="package")
def kafka(tmp_path_factory, manifest, broker):
    """Its server is only a gateway, so every question crosses to another node."""
    with Cluster(tmp_path_factory.mktemp("kafka"), broker.address, partitions=2) as cluster:
        nodes = cluster.node("processor,worker").launch("-d", manifest), cluster.node("gateway").launch()
        for node in nodes:
            node.wait_until_ready()
        with closing(Operator(nodes[1])) as operator:
            operator.cluster = cluster
            yield operator


@pytest.fixture(params=["embedded", "kafka"])
def operator(request):
    return request.getfixturevalue(request.param)
