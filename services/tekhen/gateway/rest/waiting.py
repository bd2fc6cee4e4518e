"""One plain sentence on what an execution waits for, or how it ended."""

from tekhen.api.limit_forms import waiting_text, waiting_view
from tekhen.api.times import format_time
from tekhen.formats import ids
from tekhen.formats.catalog import ACTIVITY_KINDS
from tekhen.formats.events import FunctionsPaused
from tekhen.protocol.queries import Bar, Wait

_ENDINGS = {
    "ok": "Finished",
    "err": "Ended with an error",
    "cancelled": "Cancelled",
    "timed_out": "Timed out",
}
_FAILURE_CHARS = 200
_DISTANT_US = 30 * 86_400 * 10**6


def sentence(wait: Wait, now_us: int, pauses: FunctionsPaused) -> str:
    top = wait.bar
    if top.end_us is not None:
        ending = _ENDINGS.get(top.outcome or "") or f"Failed ({top.outcome})".replace("_", " ")
        ending = "Continued as new" if top.continued_as else ending
        return f"{ending} after {duration(max(0, top.end_us - (top.due_us or top.start_us)))}."
    if top.state == "locked":
        return "Running."
    waiting = "Cancelling, and waiting" if top.state == "cancelling" else "Waiting"
    return f"{waiting} for {_for(wait, now_us, pauses)}."


def _for(wait: Wait, now_us: int, pauses: FunctionsPaused) -> str:
    if wait.place and wait.bar.state == "pending" and not pauses.covers(wait.bar.ffqn):
        limit = waiting_text(waiting_view(wait.place.gate, wait.ahead))
        return f"{wait.bar.ffqn.partition('/')[2]} to get past {limit}"
    if wait.awaits_parent and wait.bar.state == "scheduled":
        return f"the retry of {wait.bar.ffqn.partition('/')[2]}'s parent to start"
    if not wait.members:
        return _for_one(wait.bar, now_us, pauses)
    named = [_for(member, now_us, pauses) for member in wait.members]
    if wait.others:
        join_set = wait.join_set.removeprefix("n:").removeprefix("g:")
        link = "and for" if wait.needs_all else "or for any of"
        return f"{named[0]}, {link} {wait.others:,} more in join set {join_set}"
    return (", and for " if wait.needs_all else ", or for ").join(named)


def _for_one(bar: Bar, now_us: int, pauses: FunctionsPaused) -> str:
    name = bar.ffqn.partition("/")[2] or "a delay"
    if bar.is_paused_on_failure and bar.last_failure:
        return f"someone to unpause {name} (it failed: {_first_line(bar.last_failure)})"
    if bar.state == "paused":
        return f"someone to unpause {name}"
    if bar.state == "cancelling":
        return f"{name} to stop"
    if bar.state == "locked":
        return f"{name}, which is running"
    if bar.kind == "stub":
        return f"someone to answer {name}"
    if bar.due_us is None and bar.kind in ("workflow", *ACTIVITY_KINDS) and pauses.covers(bar.ffqn):
        return f"someone to unpause the function {name}"
    if bar.due_us is None and bar.kind == "external":
        return f"an outside worker to claim {name}"
    if bar.due_us is None:
        return f"a worker to take {name}" if bar.kind == "activity" else f"{name} to get its turn"
    when = _when(bar.due_us, now_us)
    if bar.kind == "delay":
        return f"{_delay_name(bar.id)} that ends {when}"
    if bar.last_failure:
        return f"{name} to retry {when} (last failure: {_first_line(bar.last_failure)})"
    return f"{name} to start {when}"


def _delay_name(delay_id: str) -> str:
    """A sleep's name is in its join set's: `o:3-cool-off`."""
    member = ids.membership(delay_id)
    name = member.join_set.partition("-")[2] if member and member.join_set.startswith("o:") else ""
    return "a delay" if name in ("", "sleep") else f"a sleep named {name}"


def _first_line(failure: str) -> str:
    return failure.partition("\n")[0][:_FAILURE_CHARS]


def _when(due_us: int, now_us: int) -> str:
    if due_us - now_us > _DISTANT_US:
        return f"on {format_time(due_us).partition('T')[0]}"
    return f"in {duration(due_us - now_us)}" if due_us > now_us else "now"


def duration(length_us: int) -> str:
    if length_us < 10**6:
        return f"{length_us // 1000} ms"
    minutes, seconds = divmod(length_us // 10**6, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} m"
    return f"{minutes} m {seconds} s" if minutes else f"{length_us // 10**5 / 10} s"
