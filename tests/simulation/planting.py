"""Plants a bug in the engine for the length of a test, and looks for a seed that catches it."""

import fcntl
import inspect
import json
import os
import textwrap
from pathlib import Path

_CATCHING_SEEDS = Path(__file__).with_name("catching_seeds")


def plant(monkeypatch, function, right, wrong):
    """Replaces a piece of the function's source."""
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@property\n")
    assert source.count(right) == 1
    planted = {}
    exec(source.replace(right, wrong), function.__globals__, planted)
    monkeypatch.setattr(function, "__code__", planted[function.__name__].__code__)


def _file_of(world_type):
    return _CATCHING_SEEDS / f"{world_type.story}.json"


def catching_seeds(world_type):
    """By bug. The file is empty for a moment while another process records."""
    return json.loads(_file_of(world_type).read_text() or "{}")


def first_violation(world_type, bug, seeds):
    """A seed that breaks a promise, and its world. The one that did so last time is tried first."""
    tried = dict.fromkeys([catching_seeds(world_type).get(bug, 0), *range(seeds)])
    seed, world = next((seed, world) for seed in tried if (world := world_type(seed).run()).violation)
    if os.environ.get("TEKHEN_TEST_RECORD_SEEDS"):
        with _file_of(world_type).open("a+") as shared:
            fcntl.flock(shared, fcntl.LOCK_EX)  # Other processes record too.
            shared.seek(0)
            known = json.loads(shared.read() or "{}") | {bug: seed}
            shared.truncate(0)
            shared.write(json.dumps(known, indent=2, sort_keys=True) + "\n")
    return seed, world
