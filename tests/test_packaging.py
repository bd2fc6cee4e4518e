import json
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cli.harness import Account, copy_trip
from tests.harness.engine import Engine
from tests.harness.server import Server

REPO = Path(__file__).parents[1]
PACKAGE = REPO / "services" / "tekhen"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(command, cwd=REPO, check=True, capture_output=True)
    (built,) = folder.iterdir()
    return built


def test_the_wheel_holds_every_file_of_the_package(wheel):
    sources = {
        path.relative_to(PACKAGE.parent).as_posix()
        for path in PACKAGE.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    sources |= {f"tekhen/topology/{path.name}" for path in (REPO / "topology").iterdir()}
    sources |= {f"tekhen/{path.relative_to(REPO).as_posix()}" for path in (REPO / "schemas").rglob("*.*")}
    assert any(name.endswith(".js") for name in sources)
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("tekhen/")} == sources


@pytest.mark.slow
def test_the_installed_wheel_runs_the_example_away_from_the_checkout(wheel, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    python = venv / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", wheel], check=True)
    # The dependencies come from this environment. Its own .pth files, which name the checkout, are not read.
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    trip = copy_trip(tmp_path)

    with closing(Account(tmp_path)) as account:
        found = account.run("-c", "import tekhen; print(tekhen.__file__)", program=python).stdout
        assert Path(found.strip()).is_relative_to(venv)
        command = ["run", "-d", "deployment.toml", ".../planner.book", '["Lisbon", 200]']
        done = account.run(*command, program=venv / "bin" / "obelisk", cwd=trip)
    assert json.loads(done.stdout)["price"] == 125

    with Server(tmp_path / "server", python=python) as server:
        served = Engine(server.start().url).get("/openapi.json")
    assert served == json.loads((REPO / "schemas" / "openapi.json").read_text())


def test_every_dependency_is_pinned_to_a_fitting_version_with_no_address():
    lines = (REPO / "requirements.txt").read_text().splitlines()
    pins = [re.fullmatch(r"([a-z0-9-]+)==([\w.]+)(?: ; [^/@]+)?", line) for line in lines]
    assert all(pins)
    versions = {pin[1]: pin[2] for pin in pins}
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        pinned = versions.get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted} is not pinned; run `make lock`"
