import asyncio
from contextlib import closing

from tekhen.disk import rocks


def test_rocksdbs_own_log_does_not_grow_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(rocks, "_OWN_LOG_BYTES", 40_000)
    with closing(rocks.Rocks(tmp_path, is_truth=False)) as stored:
        for number in range(40):
            stored.write([(b"key", b"%d" % number)])
            asyncio.run(stored.compact(b"a", b"z"))
    assert sum(path.stat().st_size for path in tmp_path.glob("LOG*")) < 130_000
