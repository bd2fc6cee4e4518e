import re

from tests.benchmarks.test_commands import run


def test_the_moving_benchmark_reports_every_figure(broker):
    done = run("moving --stored 4 --kafka", broker.address)
    assert done.stderr == ""
    assert len(re.findall(r"^  (?:restore|backup) .* MB at most$", done.stdout, re.MULTILINE)) == 6
    assert "memory for 4 times as many workflows" in done.stdout
