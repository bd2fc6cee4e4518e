"""Scenarios of dismissing and redriving dead letters."""

from tekhen.formats import limits
from tekhen.formats.events import DeadLetterRedriven, DeadLettersDismissed
from tests.formats.scenarios import scenario, twice

A, B, C, D, E = (digit * 32 for digit in "01aef")


@scenario(since=2, LETTER_MARKS=3, LETTERS_AT_ONCE=2)
def marked_letters(world):
    for event in (
        DeadLettersDismissed(),
        DeadLetterRedriven(A),
        DeadLettersDismissed((A, B)),
        DeadLetterRedriven(B),
        DeadLettersDismissed(before_ms=2),
        DeadLettersDismissed((C,), before_ms=1),
        DeadLettersDismissed((D, E)),
        DeadLetterRedriven(A),
        DeadLettersDismissed(before_ms=limits.LATEST_TIME_MS),
    ):
        twice(world, event)
    for malformed in (
        DeadLettersDismissed((A, B, C)),
        DeadLettersDismissed((B, "A" * 32)),
        DeadLetterRedriven(A + "0"),
        DeadLettersDismissed(before_ms=-1),
        DeadLettersDismissed(before_ms=limits.LATEST_TIME_MS + 1),
    ):
        world.apply(malformed)
