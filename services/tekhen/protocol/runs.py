"""Ids for the runs that this process starts."""

from collections.abc import Iterator
from itertools import product
from secrets import token_bytes

from tekhen.formats import ids
from tekhen.formats.values import Run


def new_runs(executor_id: str) -> Iterator[Run]:
    """Each id has the form of a ULID. Drawing one is slow, so a thousand share all but their last digits."""
    while True:
        stem = f"Run_{ids.derived_id(token_bytes())[2:-2]}"
        for first, second in product(ids.CROCKFORD, repeat=2):
            yield Run(executor_id, stem + first + second)
