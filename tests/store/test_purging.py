"""A purge leaves nothing of deleted rows in any of RocksDB's files."""

import asyncio
import gc
import os
from contextlib import closing

import pytest

from tekhen.disk.rocks import Rocks
from tekhen.protocol.errors import Unavailable
from tests.harness.waiting import PATIENCE_S

MARKER = b"~7fQ2xLw9ZpK4vB8n"  # It is the last key, which the MANIFEST names, and does not compress.


def files_with_marker(folder):
    contents = {file.name: file.read_bytes() for file in folder.iterdir()}
    spellings = (MARKER, MARKER.hex().upper().encode())
    return {name for name, content in contents.items() if any(each in content for each in spellings)}


@pytest.fixture
def rocks(tmp_path):
    with closing(Rocks(tmp_path, is_truth=False)) as opened:
        opened.write([(b"kept", b"1"), (MARKER, MARKER)])
        yield opened


@pytest.mark.parametrize("is_in_a_table", [False, True])
async def test_no_file_keeps_a_deleted_row(rocks, is_in_a_table):
    if is_in_a_table:
        await rocks.purge()
        assert any(name.startswith("MANIFEST") for name in files_with_marker(rocks.folder))
    rocks.write([(MARKER, None)])
    rocks.sync()
    assert files_with_marker(rocks.folder)

    await rocks.purge(7)

    assert not files_with_marker(rocks.folder)
    assert (list(rocks.scan(b"")), rocks.purge_number) == ([(b"kept", b"1")], 7)


async def test_it_waits_for_a_reader_that_keeps_old_tables(rocks):
    await rocks.purge()
    reader = rocks.scan(b"")
    next(reader)
    rocks.write([(MARKER, None)])
    purging = asyncio.ensure_future(rocks.purge(1))

    await asyncio.wait([purging], timeout=0.3)
    assert not purging.done() and files_with_marker(rocks.folder)
    reader.close()
    await purging

    assert not files_with_marker(rocks.folder)


async def test_a_reader_that_only_a_cycle_keeps_does_not_hold_it_up(rocks, request):
    await rocks.purge()
    request.addfinalizer(gc.enable)
    gc.disable()
    cycle = [rocks.scan(b"")]
    cycle += [next(cycle[0]), cycle]
    del cycle
    rocks.write([(MARKER, None)])

    await asyncio.wait_for(rocks.purge(), PATIENCE_S)

    assert not files_with_marker(rocks.folder)


@pytest.mark.parametrize("after_s", [0, 0.002, 0.02, 0.05])
async def test_closing_ends_it_and_loses_nothing(tmp_path, after_s):
    rocks = Rocks(tmp_path, is_truth=False)
    rows = {number.to_bytes(4): os.urandom(1000) for number in range(20_000)}
    rocks.write(rows.items())
    reader = rocks.scan(b"")
    await asyncio.to_thread(rocks._flush_memtable)
    next(reader)  # So the purge cannot end by itself.
    purging = asyncio.ensure_future(rocks.purge(1))
    await asyncio.sleep(after_s)
    rocks.write([(b"late", b"1")])
    reader.close()
    rocks.close()

    with pytest.raises(Unavailable):
        await purging
    with closing(Rocks(tmp_path, is_truth=False)) as rocks:
        assert (dict(rocks.scan(b"")), rocks.purge_number) == (rows | {b"late": b"1"}, 0)
