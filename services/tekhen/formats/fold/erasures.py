"""What an operator has deleted must also leave the inbox, the snapshots and the files. That is an erasure."""

from tekhen.formats.events import ACCEPTED, Erased, ErasureBegun, Verdict, VerdictCode
from tekhen.formats.fold.state import State

_LONG_AGO_US = 1
_STALE = Verdict(VerdictCode.STALE, "that erasure is over")


def request(state: State, time_us: int) -> None:
    """Call it once the last of the deleted rows is gone, so that any later snapshot is free of them."""
    partition = state.partition
    partition.erasures_requested += 1
    partition.erasure_due_since_us = min(partition.erasure_due_since_us or time_us, time_us)


def begin(state: State, event: ErasureBegun) -> Verdict:
    partition = state.partition
    if not partition.erasures_done < event.number <= partition.erasures_requested + 1:
        return _STALE
    partition.erasures_requested = max(partition.erasures_requested, event.number)
    partition.erasure_due_since_us = _LONG_AGO_US
    return ACCEPTED


def finish(state: State, event: Erased) -> Verdict:
    partition = state.partition
    if not partition.erasures_done < event.through <= partition.erasures_requested:
        return _STALE
    if not (0 < event.began_us < 2**62 and 0 <= event.due_since_us < 2**62):
        return Verdict(VerdictCode.MALFORMED, "the event's times are malformed")
    partition.erasures_done = event.through
    is_last = event.through == partition.erasures_requested
    partition.erasure_due_since_us = event.due_since_us if is_last else event.began_us
    return ACCEPTED
