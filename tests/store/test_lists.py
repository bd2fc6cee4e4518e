"""Lists from RocksDB's indexes, against a filter and a sort over plain rows."""

from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tekhen.formats.rows import Execution
from tekhen.formats.tables import EXECUTIONS
from tekhen.log.streams import Record
from tekhen.protocol.queries import ListExecutions, Page
from tekhen.store import lists
from tekhen.store.partition import PartitionStore

ROOTS = ["E_" + "0" * 25 + "A", "E_" + "0" * 25 + "B", "E_1" + "0" * 25]
PATHS = ["", ".n:a_1", ".n:a_10", ".n:a_1.g:1_1", ".n:b_1"]
# Each function's package, without and with its version, and its interface.
FUNCTIONS = {
    "a:b/c.d": ("a:b", "a:b", "a:b/c"),
    "a:b/c.de": ("a:b", "a:b", "a:b/c"),
    "a:b/c@1.0.0.d": ("a:b", "a:b@1.0.0", "a:b/c@1.0.0"),
    "a:bc/e.d": ("a:bc", "a:bc", "a:bc/e"),
}
STATES = {
    "pending": {"due": True},
    "scheduled": {},
    "locked": {"phase": "locked"},
    "blocked": {"phase": "blocked"},
    "paused": {"phase": "blocked", "paused": True},
    "cancelling": {"phase": "locked", "cancelling": True},
    "finished_ok": {"phase": "finished", "outcome": "ok"},
    "finished_error": {"phase": "finished", "outcome": "err"},
    "finished_execution_failure": {"phase": "finished", "outcome": "timed_out"},
}
# Each is listed under the state before its colon.
VARIANTS = STATES | {
    "finished_error:retried": {"phase": "finished", "outcome": "err", "retried_as": ROOTS[2]},
    "finished_execution_failure:cancelled": {"phase": "finished", "outcome": "cancelled"},
}
IDS = [root + path for root in ROOTS for path in PATHS]


def one_of(values):
    return st.sampled_from(list(values))


def rarely(values, default=None):
    return one_of([default] * 3 * len(values) + list(values))


# A change creates an execution, or moves it to another state and deployment.
CHANGES = st.tuples(one_of(IDS), one_of(FUNCTIONS), one_of(VARIANTS), one_of("12"), one_of("12"))
PAGES = st.builds(
    Page,
    cursor=st.none() | st.integers(-1, 8) | st.just(2**70),
    newer=st.booleans(),
    length=st.integers(1, 16),
    including_cursor=st.booleans(),
)
QUERIES = st.builds(
    ListExecutions,
    page=PAGES,
    ffqn_prefix=rarely(["a:b", "a:b/", "a:b/c.d", "z"], ""),
    package=rarely(["a:b", "a:b@1.0.0", "a:bc", "a"]),
    interface=rarely(["a:b/c", "a:b/c@1.0.0", "a:bc/e"]),
    function=rarely(FUNCTIONS),
    id_prefix=st.just("") | one_of(["E", "E_0", ROOTS[0], ROOTS[1] + ".", ROOTS[0] + ".n:a_1", "Delay_"]),
    component_digest=rarely("12"),
    deployment_id=rarely("12"),
    states=st.none() | st.frozensets(one_of(STATES)),
    with_children=one_of([True, True, False]),
    subtree=rarely([ROOTS[0], ROOTS[0] + ".n:a_1"]),
    hide_cancelled=st.booleans(),
    hide_retried=st.booleans(),
    by_id=st.booleans(),
    id_cursor=st.none() | one_of(IDS),
)


def matches(row, state, query):
    package, versioned_package, interface = FUNCTIONS[row.ffqn]
    page = query.page
    place, cursor = (row.id, query.id_cursor) if query.by_id else (row.created_us, page.cursor)
    beyond_cursor = cursor is None or (place > cursor if page.newer else place < cursor)
    return (
        (beyond_cursor or (page.including_cursor and place == cursor))
        and (query.subtree in (None, row.id) or row.id.startswith(f"{query.subtree}."))
        and row.ffqn.startswith(query.ffqn_prefix)
        and row.id.startswith(query.id_prefix)
        and query.package in (None, package, versioned_package)
        and query.interface in (None, interface)
        and query.function in (None, row.ffqn)
        and query.component_digest in (None, row.component_digest)
        and query.deployment_id in (None, row.deployment_id)
        and (query.states is None or state.partition(":")[0] in query.states)
        and not (query.hide_cancelled and state.endswith(":cancelled"))
        and not (query.hide_retried and state.endswith(":retried"))
        and (query.with_children or row.id in ROOTS)
    )


def expected(model, query):
    found = [row for row, state in model.values() if matches(row, state, query)]
    if query.by_id:
        return sorted(found, key=lambda row: row.id, reverse=not query.page.newer)[: query.page.length]
    found.sort(key=lambda row: (row.created_us, row.id), reverse=not query.page.newer)
    times = {row.created_us for row in found[: query.page.length]}
    return [row for row in found if row.created_us in times]


def commit(store, model, changes, offset):
    state = store.state()
    for id_, ffqn, listed_state, deployment_id, digest in changes:
        old = state.execution(id_)
        created_us = old.created_us if old else len(model) % 7 + 1  # as when the clock steps back
        fresh = Execution(
            id_, old.ffqn if old else ffqn, "workflow", deployment_id, digest, 1, created_us, 0, 0, format=2
        )
        row = replace(fresh, **VARIANTS[listed_state])
        state.put(EXECUTIONS, EXECUTIONS.key(id_), row)
        model[id_] = (row, listed_state)
    store.commit(state, Record(offset, 0, b""))


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(
    st.lists(st.lists(CHANGES, min_size=3, max_size=12), min_size=2, max_size=4),
    st.lists(QUERIES, min_size=15, max_size=15),
)
def test_lists_agree_with_the_model_also_after_reopening(batches, queries):
    model, offsets = {}, count()
    with TemporaryDirectory() as folder:
        for some_batches in (batches[:1], batches[1:]):
            with closing(PartitionStore(Path(folder), None, 0, 1)) as store:
                for changes in some_batches:
                    commit(store, model, changes, next(offsets))
                # An id prefix takes another route when it has many matches.
                for few_ids in (1, 1000):
                    with patch.object(lists, "_FEW_IDS", few_ids):
                        for query in queries:
                            assert lists.list_executions(store, query) == expected(model, query), query
