import re

import pytest

from tests.benchmarks.test_commands import run


def figures(command, *more):
    done = run(command, *more)
    assert done.stderr == ""
    assert done.returncode == ("MISSES" in done.stdout)
    return re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE)


@pytest.mark.slow
def test_the_benchmark_of_keys_reports_every_figure():
    assert figures("limits keys --runs 30") == ["with no limit", "one at a time for each key", "ratio"]


@pytest.mark.slow
def test_the_benchmark_of_a_rate_reports_every_figure(broker):
    command = "limits rate --nodes 1 --waiting 5 --seconds 2 --kafka"
    assert figures(command, broker.address) == ["calls in any second", "calls a second"]
