from tekhen.formats.tables import parse_key
from tekhen.store import restoring
from tests.formats import snapshot_recording
from tests.harness.snapshots import content_of, opened_store


async def test_each_recorded_snapshot_opens_as_the_fold_of_its_records(tmp_path):
    tables = set()
    with opened_store(tmp_path / "loaded") as loaded, opened_store(tmp_path / "folded") as folded:
        for recording in snapshot_recording.load():
            await restoring.restore(loaded, recording)
            await folded.clear()
            recording.fold_into(folded)
            assert content_of(loaded) == content_of(folded), recording.name
            tables |= {parsed.table.name for key in content_of(loaded) if (parsed := parse_key(key))}
    assert len(tables) > 25
