import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.peers import report


def run(command, *more):
    arguments = [sys.executable, "-m", *f"benchmarks.{command}".split(), *more]
    return subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.slow
def test_the_scaling_benchmark_reports_every_figure():
    done = run("scaling --size 3 --sleepers 5 --idle-seconds 0.1")
    assert done.stderr == ""
    assert re.findall(r"^(.+): \d", done.stdout, re.MULTILINE) == [
        "5 sleeping workflows",
        "idle beside them",
        "fan-out of 3",
        "fan-out of 30",
        "fan-out ratio",
        "chain of 3",
        "chain of 30",
        "chain ratio",
        "all of 3",
        "all of 30",
        "all ratio",
    ]
    assert done.returncode == ("MISSES" in done.stdout)


@pytest.mark.slow
def test_the_large_benchmark_reports_every_figure():
    done = run("large --scale 0.0002")
    assert done.stderr == ""
    names = re.findall(r"^(.+): ", done.stdout, re.MULTILINE)
    assert [name for name in names if not name.startswith("list, ")] == [
        "restart with 20 unfinished workflows",
        "submit to result",
        "submit",
        "lookup by key",
        "lookup by metadata",
        "lookup by rare and common metadata",
        "refold of 23 events",
        "resuming 4 steps",
        "memory to resume",
        "tekhen execution list",
    ]
    assert "list, state" in names
    assert done.returncode == ("MISSES" in done.stdout)


def test_the_peer_benchmark_measures_tekhen_and_draws_a_chart(tmp_path):
    done = run("peers tekhen --one-start --rounds 1 --seconds 0.05 --steps 5 --chart", tmp_path / "chart.svg")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^\| (.+) \| \d", done.stdout, re.MULTILINE) == [
        "3 steps, one client, p50",
        "3 steps, 64 clients",
        "3 steps that fetch, 64 clients",
        "5 steps in sequence",
        "5 steps in parallel",
        "Memory after the run (PSS)",
        "Start to first result",
    ]
    assert len(ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}rect")) == 7


def test_the_peer_table_has_ratios_to_restate_and_shows_failures():
    medians = {"tekhen": {"throughput": 1200.0}, "restate": {"throughput": 400.0}, "dbos": {}}
    assert report.table(medians, report.figures_of(medians, 1000)).splitlines() == [
        "| Workload | tekhen | restate | dbos |",
        "| --- | ---: | ---: | ---: |",
        "| 3 steps, 64 clients | 1,200/s (3.00x) | 400/s | failed |",
    ]


@pytest.mark.timeout(400)
def test_the_failover_benchmark_reports_every_figure(broker):
    done = run("failover --stored 12 --queued 30 --children 30 --idle-seconds 0.1 --kafka", broker.address)
    names = [
        "stored",
        "needless takeovers",
        "kill -9",
        "freeze",
        "orderly stop",
        "idle node",
        "rolling restart",
        "fan-out",
    ]
    assert re.findall(r"^([^:]+): \d", done.stdout, re.MULTILINE) == names, done.stderr


def test_the_refusals_benchmark_reports_every_figure():
    done = run("refusals --imports 1 --size 30")
    assert done.stderr == ""
    assert re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE) == [
        "10 misspelt imports",
        "100 misspelt imports",
        *(f"{field} of {size} bytes" for field in ("params", "metadata") for size in (30, 300)),
    ]
    assert done.returncode == ("MISSES" in done.stdout)


@pytest.mark.slow
def test_the_jobs_benchmark_reports_every_figure():
    done = run("jobs --count 20 --usual-seconds 0.1")
    assert done.stderr == ""
    assert re.findall(r"^(.+?): \d", done.stdout, re.MULTILINE) == [
        "terminate of 20 sleeping workflows",
        *(f"{probe}, p{number}" for probe in ("status", "submit to result") for number in (50, 90, 99)),
    ]
    assert done.returncode == ("MISSES" in done.stdout)
