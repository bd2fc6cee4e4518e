from hypothesis import given

from tekhen.formats import events, ids, tables
from tests.formats.fold.world import QUICK, STORIES, commit

PARTITION_WIDE = (tables.PARTITION, tables.ACTIVATIONS, tables.FUNCTIONS, tables.CRON_DRIVERS)


@QUICK
@given(STORIES)
def test_an_event_changes_only_the_key_range_of_its_tree(world):
    stored = {}
    for event, time_ms in world.inbox:
        before = dict(stored)
        commit(stored, [(event, time_ms)])
        for key, _ in before.items() ^ stored.items():
            table, name, _ = tables.parse_key(key)
            if table in PARTITION_WIDE:
                assert not key.startswith(tables.tree_prefix(""))
            else:
                target_id = name if isinstance(event, events.Activated) else event.id
                assert key.startswith(tables.tree_prefix(ids.root_id(target_id)))


@QUICK
@given(STORIES)
def test_a_key_is_parsed_into_what_it_was_built_from(world):
    for key in world.stored:
        table, name, part = tables.parse_key(key)
        build = table.numbered if table.is_numbered else table.named
        assert key == (table.key(name) if part is None else build(name, part))
