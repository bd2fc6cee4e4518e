"""Any change to a rule or a constant of the fold fails here. See docs/internals/format.md."""

import subprocess
import sys

import pytest

from tekhen.formats import envelopes
from tests.formats import pinned, transcripts
from tests.harness import manual


@pytest.mark.parametrize("path", pinned.TRANSCRIPTS, ids=lambda path: path.parent.name)
def test_recorded_scenarios_fold_as_they_did(path):
    recorded = transcripts.load(path)
    assert len(recorded) > 10
    for transcript in recorded:
        if difference := transcripts.first_difference(transcript):
            pytest.fail(difference)


def test_constants_fields_and_derived_values_are_as_recorded():
    assert not pinned.changed_declarations()


def test_every_scenario_is_recorded_as_it_is_written():
    recorded = transcripts.load(pinned.TRANSCRIPTS[-1])
    assert list(pinned.inboxes(pinned.FORMAT)) == [(t["name"], t["records"], t["limits"]) for t in recorded]


@pytest.mark.parametrize(("part", "every"), [("limits.py", 5), ("fold/decisions.py", 25)])
@pytest.mark.slow
def test_planted_changes_are_noticed(part, every):
    command = [sys.executable, "-m", "tests.formats.mutants", part, f"--every={every}"]
    output = subprocess.check_output(command, cwd=pinned.HERE.parents[1], text=True)
    noticed, _, planted = output.splitlines()[-1].split()[:3]
    assert int(noticed) == int(planted) > 3, output


def test_the_manuals_record_is_read():
    example = manual.page("format.md").read_text().split("```")[1].removeprefix("json")
    assert envelopes.decode(example).event.action_id == "5f1c"
