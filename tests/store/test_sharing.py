import base64
import gc
import json
import random
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.disk.rocks import Damaged, Rocks
from tekhen.formats.history import ChildFinished, ChildRequest, Finished, Persist, StubAnswer
from tekhen.formats.tables import ENTRIES, EXECUTIONS, RESPONSES, tree_prefix
from tekhen.formats.values import Err, Ok
from tekhen.store.buffered import BufferedRocks
from tekhen.store.large_values import LARGE_BYTES
from tekhen.store.sharing import SharingRocks
from tekhen.store.snapshot_chunks import pack

ROOTS = ["E_" + digit * 26 for digit in "12"]
TREE = tree_prefix(ROOTS[0])


def noise(size, seed=0):
    return base64.b85encode(random.Random(seed).randbytes(size))[:size].decode()


def text(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def holders(value):
    """Each kind of row that can hold it."""
    return [
        (ENTRIES, ChildRequest(join_set="o:1", number=1, ffqn="a:b/c.d", params=text([1, value]))),
        (ENTRIES, Finished(result=Ok(text(value)))),
        (ENTRIES, StubAnswer(target_id=ROOTS[1], arm="ok", value=text({"wrapped": [value]}))),
        (
            RESPONSES,
            ChildFinished(join_set="o:1", number=1, ffqn="a", finished_version=2, result=Err(text(value))),
        ),
    ]


def rows_of(value, root=ROOTS[0], first=0):
    return [
        (table.numbered(root, number), table.encode(row))
        for number, (table, row) in enumerate(holders(value), first)
    ]


def stored(rocks):
    return dict(Rocks.scan(rocks, b""))


def stored_bytes(rocks):
    return sum(len(key) + len(row) for key, row in stored(rocks).items())


@pytest.fixture
def rocks(tmp_path):
    with closing(SharingRocks(tmp_path, is_truth=False)) as opened:
        yield opened


@pytest.mark.parametrize(
    "value",
    [
        noise(100_000),
        "".join(map(chr, random.Random(0).choices([*range(128), *range(0x4E00, 0x4E80)], k=50_000))),
        [{"sku": noise(40, seed), "count": seed} for seed in range(1500)],
        [noise(2500, seed) for seed in range(40)],
        {"small": {noise(20, seed): seed for seed in range(2000)}, "large": noise(50_000)},
    ],
    ids=["text", "escapes", "small members", "large members", "mixed"],
)
def test_a_value_is_stored_once_whatever_holds_it_and_whenever_it_comes(rocks, value):
    rocks.write(rows_of(value)[:1])
    once = stored_bytes(rocks)
    for first in range(0, 16, 4):
        for row in rows_of(value, first=first):
            rocks.write([row])
    assert once < len(text(value).encode())
    assert stored_bytes(rocks) < once + 16 * 300


def test_what_a_step_leaves_unchanged_in_a_value_is_not_stored_again(rocks):
    for step in range(5):
        rocks.write(rows_of({"step": step, "document": noise(100_000)}, first=4 * step))
    assert stored_bytes(rocks) < 100_000


@pytest.mark.parametrize("size", [100_000, 1_000_000])
def test_a_snapshot_has_a_value_once_in_each_chunk(rocks, size):
    for first in range(0, 16, 4):
        rocks.write(rows_of(noise(size), first=first))
    chunks = list(pack(rocks.scan(b"")))
    assert sum(len(compressed) for compressed, *_ in chunks) < size * len(chunks) <= 4_000_000


def test_a_value_is_compressed(rocks):
    rocks.write(rows_of("the same words again, " * 5000))
    assert stored_bytes(rocks) < 2000


def test_other_rows_are_stored_as_they_are(rocks):
    large = rows_of(noise(5000))[1][1]
    rows = dict(rows_of("small")) | {
        EXECUTIONS.key(ROOTS[0]): b"\xc1" + large,
        b"F" + TREE[1:] + b"e": large,
        b"F" + TREE[1:] + b"V": b"\xc1",
        ENTRIES.numbered(ROOTS[1], 0): b"no JSON" * 1000,
        ENTRIES.numbered(ROOTS[1], 1): b'{"value": "%b"}' % (b"\\u0041" * 3000),
    }
    rocks.write(rows.items())
    assert stored(rocks) == dict(rocks.scan(b"")) == rows


@pytest.mark.parametrize(
    "spelling",
    [
        "no JSON " * 500,
        "[" * 2000 + "]" * 2000,
        "[" * 40 + text(noise(3000)) + "]" * 40,
        f'{{"a":1,"b":"{noise(3000)}","a":"{noise(3000, 1)}"}}',
        f' [ "{"a" * 100}" , "{"a" * 3000}" ] ',
    ],
    ids=["no JSON", "too deep to parse", "deep", "repeated key", "same beginning"],
)
def test_any_text_comes_back(rocks, spelling):
    key, row = ENTRIES.numbered(ROOTS[0], 1), ENTRIES.encode(Persist(kind="random_string", value=spelling))
    rocks.write([(key, row)])
    assert rocks.get(key) == row != stored(rocks)[key]


def test_values_go_with_the_last_history_row_of_their_tree(rocks):
    other = rows_of(noise(5000), ROOTS[1])
    rocks.write(other)
    before = stored(rocks)
    rocks.write(rows := rows_of(noise(5000)))
    while rows:
        rocks.write([(rows.pop(0)[0], None)])
        assert list(rocks.scan(b"")) == rows + other
    assert stored(rocks) == before


def test_a_scan_of_all_trees_is_not_changed_by_later_writes(rocks):
    rocks.write(rows := rows_of(noise(5000)) + rows_of(noise(5000, 1), ROOTS[1]))
    scan = rocks.scan(b"")
    first = next(scan)
    rocks.write([*((key, None) for key, _ in rows), *rows_of(noise(5000, 2), ROOTS[1], 4)])
    assert [first, *scan] == rows


def test_a_finished_scan_does_not_keep_the_folder_locked(tmp_path):
    gc.disable()
    try:
        for _ in range(2):
            with closing(SharingRocks(tmp_path, is_truth=False)) as rocks:
                rocks.write(rows := rows_of(noise(5000)))
                assert list(rocks.scan(b"")) == rows
    finally:
        gc.enable()


def test_a_missing_value_is_reported_as_damage(rocks):
    rocks.write(rows := rows_of(noise(5000)))
    Rocks.write(rocks, [(key, None) for key in stored(rocks).keys() - dict(rows).keys()])
    with pytest.raises(Damaged, match=r"a large value of the row .* is missing"):
        rocks.get(rows[0][0])


large_texts = st.builds(lambda unit, more: unit * (LARGE_BYTES // len(unit) + more), *(
    st.text('ab"\\\n\0é😀[,]', min_size=1, max_size=3), st.integers(-1, 1)
))  # fmt: skip
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | large_texts,
    lambda members: st.lists(members, max_size=3) | st.dictionaries(st.text(max_size=2), members, max_size=3),
    max_leaves=6,
)
roots = st.sampled_from(ROOTS)
steps = st.tuples(st.just("add"), roots, values) | st.tuples(st.sampled_from(["delete", "flush"]), roots)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(steps, max_size=10))
def test_readers_see_the_rows_that_were_written_and_the_disk_holds_nothing_else(script):
    rows = {}
    with TemporaryDirectory() as folder, closing(BufferedRocks(Path(folder, "used"))) as rocks:
        for action, root, *value in script:
            of_tree = [key for key in rows if key.startswith(tree_prefix(root))]
            if action == "add":
                rocks.write(added := rows_of(*value, root, len(of_tree)))
                rows.update(added)
            elif action == "delete":
                rocks.write((key, None) for key in of_tree if rows.pop(key))
            else:
                rocks.flush()
            assert list(rocks.scan(b"")) == sorted(rows.items())
        rocks.flush()
        assert list(rocks.scan(b"", backwards=True)) == sorted(rows.items(), reverse=True)
        assert {key: rocks.get(key) for key in rows} == rows
        for tree in map(tree_prefix, ROOTS):
            of_tree = [row for row in sorted(rows.items()) if row[0].startswith(tree)]
            assert list(rocks.scan(tree)) == of_tree == list(rocks.scan(tree, backwards=True))[::-1]
        for prefix in (ENTRIES.prefix(root) for root in ROOTS):
            entries = [row for row in sorted(rows.items()) if row[0].startswith(prefix)]
            assert list(rocks.scan(prefix, backwards=True)) == entries[::-1]
            assert list(rocks.values(prefix, prefix, len(entries))) == [row for _, row in entries]
        with closing(SharingRocks(Path(folder, "fresh"), is_truth=False)) as fresh:
            fresh.write(rows.items())
            assert stored(rocks) == stored(fresh)


def test_a_tree_that_is_removed_and_begun_again_in_one_batch_keeps_no_old_value(rocks):
    rocks.write(rows_of([noise(5000), noise(50_000, 1)]))
    rocks.write(rows := rows_of(noise(5000)))
    assert list(rocks.scan(b"")) == rows
    assert stored_bytes(rocks) < 6000
