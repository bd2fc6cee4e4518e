from contextlib import closing

import pytest

from tests.cli.harness import Account


@pytest.fixture
def account(tmp_path):
    with closing(Account(tmp_path)) as made:
        yield made
