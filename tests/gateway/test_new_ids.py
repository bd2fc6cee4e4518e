from itertools import pairwise

from ulid import ULID

from tekhen.gateway.rest.writes import new_execution_id


def test_an_id_does_not_give_away_the_next():
    drawn = [new_execution_id() for _ in range(100)]
    numbers = [int(ULID.from_str(each.removeprefix("E_"))) for each in drawn]
    assert all(abs(later - earlier) > 2**32 for earlier, later in pairwise(numbers))
