"""Copies an embedded log, which a server may be writing meanwhile."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tekhen.log.protocol import StorageError
from tekhen.log.rocks import Rocks, storage_errors

_BATCH_BYTES = 1 << 20
_TRIES = 20


def copy_log(source: Path, target: Path) -> int:
    """Returns the number of records, once they are durable.

    All streams are read as of one moment, so the copy has every deployment that its inbox names.
    """
    lengths: Counter[bytes] = Counter()
    with _snapshot(source) as original, closing(Rocks(target, is_truth=True)) as copy:
        batch, size = [], 0
        for key, value in original.scan(b""):
            stream, offset = key[:-9], int.from_bytes(key[-8:])
            if offset != lengths[stream]:
                raise StorageError(
                    f"{source} is damaged: offset {lengths[stream]} of {stream.decode()} is missing"
                )
            lengths[stream] += 1
            batch.append((key, value))
            size += len(value)
            if size >= _BATCH_BYTES:
                copy.write(batch)
                batch, size = [], 0
        copy.write(batch)
        copy.sync()
    return lengths.total()


@contextmanager
def _snapshot(folder: Path) -> Iterator[Rocks]:
    """RocksDB reads its list of tables before its journals, and misses a journal that is flushed in between.

    That deletes the journal, so an opening counts only if no file went away during it.
    """
    for _ in range(_TRIES):
        before = _files(folder)
        with ExitStack() as stack:
            # rocksdict rewrites its settings even to read, so it gets a folder of links without them.
            with storage_errors(folder):
                links = Path(stack.enter_context(TemporaryDirectory()))
                for file in before:
                    if file.name != "rocksdict-config.json" and not file.name.startswith("LOG"):
                        (links / file.name).symlink_to(file.absolute())
            try:
                rocks = stack.enter_context(closing(Rocks(links, is_truth=True, read_only=True)))
            except StorageError as error:
                if before == _files(folder):
                    raise StorageError(str(error).replace(str(links), str(folder))) from error
                continue
            if before <= _files(folder):
                yield rocks
                return
    raise StorageError(f"{folder} changed each time that it was opened. Try again when the server is calmer")


def _files(folder: Path) -> set[Path]:
    with storage_errors(folder):
        return set(folder.iterdir())
