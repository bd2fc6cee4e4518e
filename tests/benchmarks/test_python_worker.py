import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_python_worker_benchmark_reports_every_figure():
    done = run("packages --only worker --scale 0.005")
    assert done.stderr == ""
    assert re.findall(r"(\w+) function: [\d,]+ tasks a second", done.stdout) == ["plain", "async"]
    assert done.returncode == ("MISSES" in done.stdout)
