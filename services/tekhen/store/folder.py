"""A node's data folder: `log/` is the truth of an embedded engine, and `state/` can be rebuilt from a log."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tekhen.log.protocol import StorageError
from tekhen.log.rocks import storage_errors

_KEY_BYTES = 32


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def state(self) -> Path:
        return self.path / "state"

    @property
    def control_state(self) -> Path:
        return self.state / "control"

    @property
    def _callback_key(self) -> Path:
        return self.path / "callback.key"

    def callback_key(self) -> bytes:
        """Made on first use. Call it with the folder locked."""
        with storage_errors(self.path):
            if not self._callback_key.exists():
                _write_durably(self._callback_key, secrets.token_bytes(_KEY_BYTES))
            key = self._callback_key.read_bytes()
        if len(key) != _KEY_BYTES:
            raise StorageError(
                f"{self._callback_key} is damaged. Restore it, or delete it to void every callback URL"
            )
        return key

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other servers out. The system drops the lock when the process ends, however it ends."""
        if self.path.is_file():
            raise StorageError(f"the data folder {self.path} is a file. Choose a folder with --data-dir")
        with storage_errors(self.path):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                holder = os.read(lock, 32).decode().strip() or "unknown"
                raise StorageError(
                    f"another Tekhen (process {holder}) is using the data folder {self.path}. "
                    "Stop it, or choose another folder with --data-dir"
                ) from None
            with storage_errors(self.path):
                os.pwrite(lock, b"%-16d" % os.getpid(), 0)
                for private in (self.log, self.state):
                    private.mkdir(mode=0o700, exist_ok=True)
            yield
        finally:
            os.close(lock)

    def erase(self) -> None:
        """The state goes first: without its log it would keep a server from starting."""
        with self.locked(), storage_errors(self.path):
            shutil.rmtree(self.state)
            shutil.rmtree(self.log)
            self._callback_key.unlink(missing_ok=True)


def _write_durably(path: Path, content: bytes) -> None:
    """After a crash the file is whole or absent. Only its owner can read it."""
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
