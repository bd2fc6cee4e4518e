"""Plain files that survive a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def write_durably(path: Path, content: bytes) -> None:
    """After a crash the file is whole or as it was. Only its owner can read it."""
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_path(path.parent)


def make_folder_durably(path: Path, mode: int = 0o777) -> None:
    """With its parents. A synced file is still lost if the folder that leads to it is."""
    if not path.is_dir():
        make_folder_durably(path.parent)
        path.mkdir(mode, exist_ok=True)
        sync_path(path.parent)


def size_of(folder: Path) -> int:
    """Of the files in it. RocksDB may remove one at any moment."""
    size = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
