import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_bundle_benchmark_reports_every_figure():
    done = run("packages --only bundle --scale 0.01")
    assert done.stderr == ""
    assert len(re.findall(r"^a bundle of .* ms more for a warm one", done.stdout, re.MULTILINE)) == 2
    assert done.returncode == ("MISSES" in done.stdout)
