"""Reading what was done with dead letters."""

from tekhen.formats.fold.letter_marks import current_totals
from tekhen.formats.tables import LETTER_MARKS
from tekhen.protocol.queries import LetterMarks, ReadLetterMarks
from tekhen.store.partition import PartitionStore


def read(store: PartitionStore, query: ReadLetterMarks) -> LetterMarks:
    found = {each: store.get(LETTER_MARKS, LETTER_MARKS.key(each)) for each in query.letter_ids}
    before_ms = current_totals(store.state()).dismissed_before_ms
    return LetterMarks(before_ms, {each: mark for each, mark in found.items() if mark})
