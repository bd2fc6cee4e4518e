"""What the embedded log makes of the files that a power cut, a bad disk or a careless hand leaves."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rocksdict import Options, Rdict

from tekhen.disk.rocks import Rocks
from tekhen.log.embedded import copying, layout
from tekhen.log.embedded.copying import copy_log
from tekhen.log.embedded.log import EmbeddedLog
from tekhen.log.embedded.recovery import LogRocks
from tekhen.log.streams import Record
from tekhen.protocol.errors import StorageError
from tekhen.store.buffered import BufferedRocks

PAGE, BLOCK = 4096, 32768
# With RocksDB's framing such a record fills a block of the journal, whose loss RocksDB does not report.
WHOLE_BLOCK = BLOCK - 48


def row(offset, size):
    return layout.row_of("inbox-0", Record(offset, 0, bytes([offset % 255 + 1]) * size))


def journal(folder):
    return max(folder.glob("*.log"))


def crashed(root, *, synced, unsynced, size):
    """The files of a log that is still open, and how much of its journal was synced."""
    with closing(LogRocks(root / "live")) as rocks:
        for offset in range(synced):
            rocks.write([row(offset, size)])
        rocks.sync()
        synced_bytes = journal(root / "live").stat().st_size
        for offset in range(synced, synced + unsynced):
            rocks.write([row(offset, size)])
        return shutil.copytree(root / "live", root / "log"), synced_bytes


def zero_page(path, start):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(PAGE - start % PAGE, path.stat().st_size - start)))


def rows_in(folder):
    with closing(Rocks(folder, is_truth=True)) as rocks:
        return list(rocks.scan(b""))


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


sizes = st.sampled_from([300, 5000, WHOLE_BLOCK, 50_000])
harms = st.sampled_from([zero_page, os.truncate])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(size=sizes, harm=harms, share=st.floats(0, 0.99))
@example(size=WHOLE_BLOCK, harm=zero_page, share=0)
@example(size=WHOLE_BLOCK, harm=zero_page, share=0.5)
@pytest.mark.slow
def test_a_torn_tail_is_dropped_and_the_log_goes_on(size, harm, share):
    with TemporaryDirectory() as root:
        log, synced_bytes = crashed(Path(root), synced=10, unsynced=40, size=size)
        start = synced_bytes + int((journal(log).stat().st_size - synced_bytes) * share)
        harm(journal(log), max(start - start % PAGE, synced_bytes))

        kept = copy_log(log, Path(root, "copy"))
        assert 10 <= kept < 50
        expected = [row(offset, size) for offset in range(kept)]
        assert rows_in(Path(root, "copy")) == expected
        with closing(LogRocks(log)) as rocks:
            rocks.write([row(kept, 1)])
            rocks.sync()
        with closing(EmbeddedLog(log)) as reopened:
            assert reopened.inbox(0).next_offset == kept + 1
        assert rows_in(log) == [*expected, row(kept, 1)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(size=sizes, harm=harms, share=st.floats(0, 0.99))
@example(size=WHOLE_BLOCK, harm=zero_page, share=0)
@example(size=WHOLE_BLOCK, harm=zero_page, share=0.5)
def test_damage_to_acknowledged_records_is_refused_and_can_be_salvaged(size, harm, share):
    with TemporaryDirectory() as root:
        log, synced_bytes = crashed(Path(root), synced=40, unsynced=3, size=size)
        harm(journal(log), int(synced_bytes * share) // PAGE * PAGE)

        before = files_of(log)
        for attempt in (lambda: EmbeddedLog(log), lambda: copy_log(log, Path(root, "refused"))):
            with pytest.raises(StorageError, match=f"{log} is damaged.*Restore a backup.*--salvage"):
                attempt()
        assert files_of(log) == before
        kept = copy_log(log, Path(root, "copy"), salvage=True)
        assert 40 * share - 15 <= kept < 40
        assert rows_in(Path(root, "copy")) == [row(offset, size) for offset in range(kept)]


@pytest.mark.parametrize("opened", [LogRocks, BufferedRocks], ids=["log", "state"])
def test_a_journal_is_dropped_if_the_one_before_has_lost_its_end(tmp_path, opened):
    folder, synced_bytes = crashed(tmp_path, synced=2, unsynced=2, size=10)
    os.truncate(journal(folder), synced_bytes)
    with closing(Rocks(tmp_path / "live", is_truth=True)) as rocks:
        rocks.write([row(4, 10)])
        shutil.copy(journal(tmp_path / "live"), folder)
    opened(folder).close()
    assert rows_in(folder) == [row(0, 10), row(1, 10)]


@pytest.mark.parametrize("pattern", ["*.log", "CURRENT", "MANIFEST-*"])
def test_a_missing_file_is_refused(tmp_path, pattern):
    log, _ = crashed(tmp_path, synced=3, unsynced=0, size=10)
    next(log.glob(pattern)).unlink()
    before = files_of(log)
    with pytest.raises(StorageError, match=r"is damaged.*Restore a backup"):
        EmbeddedLog(log)
    assert files_of(log) == before


@pytest.mark.parametrize("size", [5000, WHOLE_BLOCK])
@pytest.mark.parametrize("forget", [Path.unlink, lambda path: zero_page(path, 0)], ids=["old", "zeroed"])
def test_where_it_is_unknown_what_was_acknowledged_any_gap_is_refused(tmp_path, forget, size):
    log, _ = crashed(tmp_path, synced=40, unsynced=0, size=size)
    forget(log / "ACKNOWLEDGED")
    with closing(EmbeddedLog(shutil.copytree(log, tmp_path / "whole"))) as whole:
        assert whole.inbox(0).next_offset == 40
    zero_page(journal(log), BLOCK)
    with pytest.raises(StorageError, match="is damaged"):
        EmbeddedLog(log)


def test_a_sync_of_the_log_syncs_no_second_file(tmp_path, monkeypatch):
    with closing(LogRocks(tmp_path)) as rocks, monkeypatch.context() as patched:
        for name in ("fsync", "fdatasync"):
            patched.setattr(os, name, lambda _: pytest.fail("a second sync"), raising=False)
        rocks.write([row(0, 1)])
        rocks.sync()


def test_a_copy_goes_on_when_the_tables_that_it_reads_are_merged(tmp_path, monkeypatch):
    options = Options(raw_mode=True)
    options.set_max_open_files(20)
    with closing(Rdict(str(tmp_path / "log"), options)) as writer:

        def add(offset):
            writer.put(*row(offset, 10))
            writer.flush()

        for offset in range(100):
            add(offset)
        write, merges = LogRocks.write, []

        def write_during_a_merge(copy, rows):
            write(copy, rows)
            if rows and not merges:
                merges.append(True)
                tables = set((tmp_path / "log").glob("*.sst"))
                for offset in range(101):
                    writer.put(*row(offset, 10))
                writer.compact_range(None, None)
                assert not any(table.exists() for table in tables)

        monkeypatch.setattr("tekhen.disk.rocks._MOST_OPEN_FILES", 20)
        monkeypatch.setattr(copying, "_BATCH_BYTES", 1)
        monkeypatch.setattr(LogRocks, "write", write_during_a_merge)
        assert copy_log(tmp_path / "log", tmp_path / "copy") == 100
    assert rows_in(tmp_path / "copy") == [row(offset, 10) for offset in range(100)]


def test_a_damaged_table_is_refused_when_it_is_read(tmp_path):
    with closing(LogRocks(tmp_path / "log")) as rocks:
        rocks.write(layout.row_of("inbox-0", Record(offset, 0, os.urandom(1000))) for offset in range(100))
        rocks.sync()
    zero_page(next((tmp_path / "log").glob("*.sst")), 10 * PAGE)
    with pytest.raises(StorageError, match=r"is damaged.*Restore a backup"):
        copy_log(tmp_path / "log", tmp_path / "copy")
    with closing(EmbeddedLog(tmp_path / "log")) as log, pytest.raises(StorageError, match="restore a backup"):
        log.inbox(0).peek(0, 100)
