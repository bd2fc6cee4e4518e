"""What an operator has deleted must also leave the inbox, the snapshots and the files. That is an erasure."""

from tekhen.formats.fold.state import State


def request(state: State, time_us: int) -> None:
    """Call it once the last of the deleted rows is gone, so that any later snapshot is free of them."""
    partition = state.partition
    partition.erasures_requested += 1
    partition.erasure_due_since_us = partition.erasure_due_since_us or time_us
