import re
import subprocess
import sys
from pathlib import Path


def test_the_scaling_benchmark_reports_every_figure():
    command = "-m benchmarks.scaling --size 3 --sleepers 5 --idle-seconds 0.1"
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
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
    ]
    assert done.returncode == ("OVER" in done.stdout)
