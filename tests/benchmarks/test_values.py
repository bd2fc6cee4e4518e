import re

import pytest

from tests.benchmarks.test_commands import run


@pytest.mark.slow
def test_a_value_that_three_steps_pass_on_takes_less_than_its_size_in_state():
    done = run("values --count 3")
    assert (done.stderr, done.returncode) == ("", 0)
    figures = re.findall(r"^100 KB of (.+): (\S+) times .*, (\S+) in state/", done.stdout, re.MULTILINE)
    (_, _, random_text), (_, words_in_all, words) = figures
    assert 0 < float(words) < float(random_text) < 1.2
    assert float(words_in_all) < 4.5  # The log has it eight times, compressed.
