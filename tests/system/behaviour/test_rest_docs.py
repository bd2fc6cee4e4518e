import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import manual
from tests.harness.server import TOKEN, Server

ROOT = Path(__file__).parents[3]
SEPARATOR = "<end of output>"


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="needs curl and bash")
def test_the_tour_prints_what_it_shows(tmp_path):
    blocks = re.findall(r"```console\n(.*?)```", manual.page("rest.md").read_text(), re.DOTALL)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks), re.MULTILINE)
    script = "".join(f"{command}\necho '{SEPARATOR}'\n" for command, _ in steps)
    with Server(tmp_path) as server:
        server.start("-d", ROOT / "examples/trip/deployment.toml")
        env = {"PATH": os.environ["PATH"], "API": server.url, "TOKEN": TOKEN}
        outputs = subprocess.check_output(["bash", "-ec", script], env=env, text=True).split(SEPARATOR)
    assert steps
    for (command, shown), output in zip(steps, outputs[:-1], strict=True):
        assert re.fullmatch(re.escape(shown.strip()).replace("…", ".+"), output.strip()), (command, output)
