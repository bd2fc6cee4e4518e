"""What a stopped server has left in its data folder."""

from contextlib import closing
from pathlib import Path

from tekhen.store.sharing import SharingRocks


def dump_state(data_dir: Path):
    """Every row under `state/`, by store and key."""
    rows = {}
    for folder in sorted((data_dir / "state").iterdir()):
        with closing(SharingRocks(folder, is_truth=False)) as rocks:
            rows |= {(folder.name, key): value for key, value in rocks.scan(b"")}
    return rows


def differing_keys(first, second):
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))
