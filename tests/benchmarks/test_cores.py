import psutil
import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="only a server on Linux splits")
def test_the_cores_benchmark_has_a_figure_for_each_process_that_runs():
    done = run("cores --workflows 20 --rounds 1")
    assert done.stderr == ""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]
    header, _, single, split = rows
    always = {"owner", "workflow sandbox", "activity sandbox", "all", "projected ceiling"}
    for row, name, more in ((single, "embedded, single", set()), (split, "embedded, split", {"gateway"})):
        assert row[0] == name
        assert {column for column, cell in zip(header[1:], row[1:], strict=True) if cell} == always | more
