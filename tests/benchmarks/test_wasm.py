import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_webassembly_benchmark_reports_every_figure():
    done = run("wasm --count 10")
    assert done.stderr == ""
    figures = re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE)
    assert figures == ["JavaScript", "WebAssembly", "cost ratio", "memory of its process"]
    assert done.returncode == ("MISSES" in done.stdout)
