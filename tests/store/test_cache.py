"""The buffer in front of a partition's rows."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.store.buffered import BufferedRocks

KEYS = st.sampled_from([b"a9", b"b1", b"b2", b"b20", b"b3", b"b4", b"c1"])
WRITES = st.dictionaries(KEYS, st.sampled_from([None, b"", b"x", b"y"]))
BOUNDS = st.none() | KEYS.filter(lambda key: key.startswith(b"b"))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(WRITES, WRITES, st.lists(st.tuples(BOUNDS, BOUNDS, st.booleans()), min_size=5))
def test_a_scan_is_the_same_whether_or_not_the_buffer_is_flushed(stored, buffered, scans):
    def scan_all():
        return [
            list(rocks.scan(b"b", start, backwards=backwards, below=None if backwards else below))
            for start, below, backwards in scans
        ]

    with TemporaryDirectory() as folder, closing(BufferedRocks(Path(folder))) as rocks:
        rocks.write(stored.items())
        rocks.flush()
        rocks.write(buffered.items())
        merged = scan_all()
        rocks.flush()
        assert merged == scan_all()
