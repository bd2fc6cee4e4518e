"""Runs the commands of the two pages, and compares with the output that they show."""

import re
from contextlib import closing

import pytest

from tests.cli.debugger.shop import Operator
from tests.harness import manual
from tests.harness.server import TOKEN, Server


def assert_transcript_holds(page, operator, **env):
    blocks = re.findall(r"^```console\n(.*?)^```", manual.page(page).read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    printed = operator.shell(f"exec 2>&1\n{script}", env=env).stdout.splitlines()
    expected = [line for line in lines if not line.startswith("$ ")]
    assert expected
    for shown, line in zip(expected, printed, strict=True):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), line)


@pytest.mark.slow
def test_debugging(tmp_path, manifest):
    with Server(tmp_path) as server, closing(Operator(server.start("-d", manifest))) as operator:
        _, stub = operator.waiting_order("A-17")
        assert operator.engine.answer(stub, ok=True).status >= 400
        assert_transcript_holds("debugging.md", operator)


def test_operations(embedded):
    assert_transcript_holds("operations.md", embedded, API=embedded.server.url, TOKEN=TOKEN)


def test_the_page_lists_every_metric_and_no_other(embedded):
    served = re.findall(
        r"^# TYPE tekhen_(\w+)", embedded.engine.request("GET", "/metrics").text, re.MULTILINE
    )
    section = manual.page("operations.md").read_text().partition("## Logs")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == sorted(served)
