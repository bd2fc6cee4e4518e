import json
from pathlib import Path

import pytest

from tekhen.cli.local import history_files
from tekhen.cli.terminal import Problem
from tests.formats import declarations, tour
from tests.harness.server import Server

V1 = Path(__file__).parent / "v1"


def test_every_struct_of_a_stored_record_refuses_them():
    lax = [info.cls for info in declarations.stored_structs() if not info.forbid_unknown_fields]
    assert not lax


@pytest.mark.parametrize("stream", ["inbox", "control"])
@pytest.mark.slow
def test_one_in_a_record_stops_the_server(tmp_path, stream):
    streams = tour.read_records(V1 / "tour")
    offset, record = next(each for each in enumerate(streams[stream]) if "max_retries" in each[1]["payload"])
    record["payload"] = record["payload"].replace('"max_retries"', '"priority":1,"max_retries"', 1)
    with Server(tmp_path) as server:
        tour.write_log(server.data_dir, streams)
        output = server.refused_start()
    assert f"offset {offset} of {stream}" in output and "unknown field `priority`" in output


def test_one_in_an_exported_history_is_named_with_its_entry(tmp_path):
    exported = json.loads((V1 / "history.json").read_text())
    exported["entries"][2]["priority"] = 1
    (tmp_path / "history.json").write_text(json.dumps(exported))
    with pytest.raises(Problem, match=r"unknown field `priority` - at `\$.entries\[2\]`"):
        history_files.read(tmp_path / "history.json")
