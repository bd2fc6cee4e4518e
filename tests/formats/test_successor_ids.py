from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats import ids
from tekhen.formats.successor_ids import successor_id


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(), st.integers(1, 10_000))
def test_a_successor_is_a_new_id_on_the_same_partition_at_any_count(seed, partitions):
    first = ids.derived_id(seed)
    chain = [first, successor_id(first, 0), successor_id(first, 1), successor_id(successor_id(first, 0), 0)]
    assert all(map(ids.is_top_level_id, chain)) and len(set(chain)) == 4
    assert len({ids.partition_of(each, partitions) for each in chain}) == 1
