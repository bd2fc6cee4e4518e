import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_fairness_benchmark_reports_every_figure():
    done = run("fairness --hanging 20 --fan-out 10 --waits 5 --wait-seconds 0.1")
    assert done.stderr == ""
    assert re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE) == [
        "3 steps beside 20 hanging attempts",
        "3 steps beside a fan-out of 10",
        "5 activities that wait 0.1 s",
        "memory meanwhile",
    ]
    assert done.returncode == ("MISSES" in done.stdout)
