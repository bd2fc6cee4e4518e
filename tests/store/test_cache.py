"""The buffer in front of a partition's rows, and when they are stored."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.log.protocol import Misread, Record
from tekhen.store.buffered import BufferedRocks
from tekhen.store.cache import FoldCache

KEYS = st.sampled_from([b"a9", b"b1", b"b2", b"b20", b"b3", b"b4", b"c1"])
WRITES = st.dictionaries(KEYS, st.sampled_from([None, b"", b"x", b"y"]))
BOUNDS = st.none() | KEYS.filter(lambda key: key.startswith(b"b"))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(WRITES, WRITES, st.lists(st.tuples(BOUNDS, BOUNDS, st.booleans()), min_size=5))
def test_a_scan_is_the_same_whether_or_not_the_buffer_may_be_flushed(stored, buffered, scans):
    def scan_all():
        return [
            list(rocks.scan(b"b", start, backwards=backwards, below=None if backwards else below))
            for start, below, backwards in scans
        ]

    with TemporaryDirectory() as folder, closing(BufferedRocks(Path(folder))) as rocks:
        rocks.write(stored.items())
        rocks.flush()
        rocks.may_flush = lambda: False
        rocks.write(buffered.items())
        merged = scan_all()
        rocks.may_flush = lambda: True
        assert merged == scan_all()


async def test_rows_folded_from_a_misread_record_are_gone_at_the_next_start(tmp_path):
    async def read(_offset):
        yield [Record(0, 5, b"event")]
        raise Misread

    stream = SimpleNamespace(read=read, is_durable=lambda _end: True)
    with closing(FoldCache(tmp_path, stream)) as cache, pytest.raises(Misread):
        async for records in cache.unfolded():
            cache.commit([(b"row", b"wrong")], records[-1])
    with closing(FoldCache(tmp_path, stream)) as cache:
        assert (cache.next_offset, cache.rocks.get(b"row")) == (0, None)
