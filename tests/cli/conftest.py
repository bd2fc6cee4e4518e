from contextlib import closing

import pytest

from tests.cli.harness import APP, Account


@pytest.fixture
def account(tmp_path):
    """An account with no server."""
    with closing(Account(tmp_path)) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def user(tmp_path_factory):
    """An account whose server runs the test application. Tests share it."""
    with closing(Account(tmp_path_factory.mktemp("home"))) as shared:
        shared.serve("-d", APP)
        yield shared
