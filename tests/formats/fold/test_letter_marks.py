from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.formats import limits
from tekhen.formats.events import DeadLetterRedriven, DeadLettersDismissed, VerdictCode
from tekhen.formats.tables import LETTER_MARKS, LETTER_ORDER, LETTER_TOTALS, parse_key
from tests.formats.fold.world import World

KEPT = 4
letter_ids = st.sampled_from([digit * 32 for digit in "0123456"])
marking = st.builds(DeadLetterRedriven, letter_ids) | st.builds(
    DeadLettersDismissed, st.lists(letter_ids, max_size=3).map(tuple), st.integers(0, 3)
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(marking, max_size=12))
def test_the_newest_marks_are_kept_and_no_more(given_events):
    world, expected, before_ms = World(), {}, 0
    with patch.object(limits, "LETTER_MARKS", KEPT):
        for event in given_events:
            is_redrive = isinstance(event, DeadLetterRedriven)
            earlier = dict(expected), before_ms
            for letter_id in [event.letter_id] if is_redrive else event.letter_ids:
                is_dismissed, is_redriven = expected.get(letter_id, (False, False))
                expected[letter_id] = (is_dismissed or not is_redrive, is_redriven or is_redrive)
                expected = dict(list(expected.items())[-KEPT:])
            before_ms = max(before_ms, 0 if is_redrive else event.before_ms)
            is_news = (expected, before_ms) != earlier
            assert world.apply(event).code is (VerdictCode.ACCEPTED if is_news else VerdictCode.REPEATED)
    marks = {
        parsed.name: LETTER_MARKS.decode(row)
        for key, row in world.stored.items()
        if (parsed := parse_key(key)) and parsed.table is LETTER_MARKS
    }
    assert {
        name: (mark.is_dismissed, mark.redriven_ms is not None) for name, mark in marks.items()
    } == expected
    assert sorted(world.rows(LETTER_ORDER)) == sorted(expected)
    assert sum(totals.dismissed_before_ms for totals in world.rows(LETTER_TOTALS)) == before_ms
