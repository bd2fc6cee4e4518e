from unittest.mock import patch

from tekhen.formats import limits
from tekhen.formats.fold.effects import Effect, owed
from tekhen.log.streams import Record
from tests.formats import pinned, transcripts
from tests.harness.snapshots import fold_on, opened_store


async def test_a_new_owner_finds_every_row_that_is_owed_something_after_any_recorded_event(tmp_path):
    seen = set()
    with opened_store(tmp_path) as store:
        for transcript in transcripts.load(pinned.TRANSCRIPTS[-1]):
            await store.clear()
            run_ids = set()
            records = [Record(n, ms, text.encode()) for n, (ms, text) in enumerate(transcript["records"])]
            for end in range(1, len(records) + 1):
                with patch.dict(vars(limits), transcript["limits"]):
                    fold_on(store, records, end)
                run_ids.update(store.indexes.changed)
                rows = filter(None, map(store.execution, run_ids))
                effects = {row.id: effect for row in rows if (effect := owed(row))}
                assert effects.keys() <= set(store.ids_that_may_be_owed()), (transcript["name"], end)
                seen.update(effects.values())
    assert seen == set(Effect)
