from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.cluster.placement import Candidate, plan, successor

URLS = [f"http://node-{number}" for number in range(7)]
QUICK = settings(max_examples=150, derandomize=True, deadline=None)


@st.composite
def clusters(draw):
    partitions = draw(st.integers(1, 24))
    urls = draw(st.lists(st.sampled_from(URLS), min_size=1, unique=True))
    numbers = st.integers(0, partitions - 1)
    held = {url: draw(st.frozensets(numbers)) for url in urls}
    candidates = {url: Candidate(held[url], held[url] & draw(st.frozensets(numbers))) for url in urls}
    return partitions, draw(st.dictionaries(numbers, st.sampled_from(URLS))), candidates


def carried_out(places, urls):
    held = {url: frozenset(n for n, place in enumerate(places) if url in place) for url in urls}
    return dict(enumerate(place.owner for place in places)), {
        url: Candidate(held[url], held[url]) for url in urls
    }


@QUICK
@given(clusters())
def test_a_plan_is_even_has_standbys_elsewhere_and_stands_once_it_is_carried_out(cluster):
    partitions, _, candidates = cluster
    places = plan(*cluster)
    shares = Counter(place.owner for place in places)
    assert shares.keys() <= candidates.keys()
    assert max(shares.values()) - min(shares[url] for url in candidates) <= 1
    assert all(standby != owner and (standby is None) == (len(candidates) == 1) for owner, standby in places)
    assert plan(partitions, *carried_out(places, candidates)) == places


@QUICK
@given(clusters())
def test_a_node_that_joins_is_the_only_one_to_gain(cluster):
    partitions, _, candidates = cluster
    owners, candidates = carried_out(plan(*cluster), candidates)
    after = plan(partitions, owners, candidates | {"http://new": Candidate()})
    moved = [place.owner for number, place in enumerate(after) if place.owner != owners[number]]
    assert moved == ["http://new"] * (partitions // (len(candidates) + 1))


@QUICK
@given(clusters(), st.sets(st.sampled_from(URLS)))
def test_a_successor_is_one_whichever_other_nodes_it_does_not_hear(cluster, unheard):
    _, _, candidates = cluster
    first = successor(0, candidates)
    assert (
        successor(0, {url: each for url, each in candidates.items() if url == first or url not in unheard})
        == first
    )


def test_a_lost_nodes_partitions_go_evenly_to_their_standbys_and_nothing_else_moves():
    before = plan(12, {}, dict.fromkeys(URLS[:3], Candidate()))
    owners, candidates = carried_out(before, URLS[:3])
    del candidates[URLS[0]]
    after = plan(12, owners, candidates)
    assert [place.owner for place in after] == [
        standby if owner == URLS[0] else owner for owner, standby in before
    ]


def test_a_node_that_keeps_no_standbys_still_owns_its_share():
    places = plan(4, {}, {URLS[0]: Candidate(), URLS[1]: Candidate(keeps_standbys=False)})
    assert Counter(places) == {(URLS[0], None): 2, (URLS[1], URLS[0]): 2}
