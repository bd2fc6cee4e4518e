import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_snapshots_benchmark_reports_every_figure():
    done = run("snapshots --stored 5")
    assert done.stderr == ""
    assert re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE) == [
        "start with a refold of 56 events",
        "start with its state",
        "start from the snapshot",
        "snapshot",
        "p99 of submissions",
    ]
    assert done.returncode == ("MISSES" in done.stdout)
