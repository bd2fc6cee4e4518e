import pytest
from hypothesis import given
from hypothesis import strategies as st

from tekhen.formats import ids, limits
from tests.formats.fold.world import QUICK

ROOT = "E_01ARZ3NDEKTSV4RRFFQ69G5FAV"
MEMBERS = st.tuples(st.from_regex("[ong]:[A-Za-z0-9/-]{1,9}", fullmatch=True), st.integers(1, 10**6))


@QUICK
@given(st.binary(), st.lists(MEMBERS, min_size=1, max_size=5))
def test_an_id_gives_its_tree_parent_and_join_set(seed, path):
    owner = root = ids.derived_id(seed)
    assert ids.is_top_level_id(root) and ids.membership(root) is None
    for depth, (join_set, number) in enumerate(path, 1):
        child, delay = ids.child_id(owner, join_set, number), ids.delay_id(owner, join_set, number)
        assert ids.is_execution_id(child) and not ids.is_top_level_id(child) and not ids.is_delay_id(child)
        assert ids.is_delay_id(delay) and not ids.is_execution_id(delay)
        for member in (child, delay):
            assert ids.membership(member) == (owner, join_set, number)
            assert (ids.root_id(member), ids.depth(member)) == (root, depth)
            assert ids.partition_of(member, 12) == ids.partition_of(root, 12)
        owner = child


@pytest.mark.parametrize(
    "text",
    [
        "",
        ROOT[:-1],
        ROOT.lower(),
        f"{ROOT}\n",
        f"E_8{ROOT[3:]}",
        f"{ROOT[:-1]}U",
        *(f"{ROOT}.{member}" for member in ("g:1", "g:1_0", "g:1_01", "x:1_1", "n:_1", "n:a_b_1", "n:é_1")),
        pytest.param(ROOT + ".g:1_1" * limits.ID_CHARS, id="too long"),
    ],
)
def test_malformed_ids(text):
    assert not ids.is_execution_id(text)


def test_stored_derivations_stay_as_they_are():
    assert ids.idempotent_id("t:c/a.work", "order-1") == "E_2EAATM3SVBWY03PXDMZ2YCMJSG"
    assert ids.partition_of(ROOT, 12) == 11


def test_parts_do_not_run_into_each_other():
    assert ids.derived_id(b"ab", b"c") != ids.derived_id(b"a", b"bc")
