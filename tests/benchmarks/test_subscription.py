import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_the_subscription_benchmark_reports_every_figure():
    done = run("subscription --messages 30")
    assert done.stderr == ""
    names = re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE)
    assert names == ["memory by tenth", "time", "CPU time", "memory", "messages"]
    assert re.search(r"messages: 30 of 30.*\(target", done.stdout)
    assert done.returncode == ("MISSES" in done.stdout)


@pytest.mark.slow
def test_each_message_arrives_once_and_in_order_through_a_kill(broker):
    done = run("subscription --messages 120 --nodes 2 --kills 1 --kafka", broker.address)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"120 of 120, in (\d+) runs", done.stdout)[1]) >= 2
