"""Plain files and folders that a crash or a power cut leaves in order."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """A temporary one. It first removes those of this prefix and user whose process was killed."""
    for former in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), _locked(former, fcntl.LOCK_NB):
            # An empty one may be about to be locked.
            if former.lstat().st_uid == os.getuid() and any(former.iterdir()):
                shutil.rmtree(former)
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    with _locked(folder):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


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
