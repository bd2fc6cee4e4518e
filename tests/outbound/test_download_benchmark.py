import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_download_benchmark_reports_every_figure():
    done = run("packages --only download --scale 0.01")
    assert done.stderr == ""
    assert re.findall(r"^a download of 2 MB, (\w+): \d+ MB more", done.stdout, re.MULTILINE) == [
        "identity",
        "gzip",
    ]
    assert done.returncode == ("MISSES" in done.stdout)
