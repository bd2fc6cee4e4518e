import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_retention_benchmark_reports_every_figure(broker):
    done = run("retention --minutes 0.02 --per-second 20 --kafka", broker.address)
    assert re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE) == [
        *(f"embedded, {name}" for name in ("load", "disk", "memory")),
        *(f"Kafka, {name}" for name in ("load", "disk", "memory", "topics")),
    ], done.stderr
    assert done.returncode == ("MISSES" in done.stdout)
