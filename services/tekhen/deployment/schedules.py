"""When a cron schedule fires."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

ONCE = "@once"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Sunday is 0 and also 7, and only the second can end a range.
_RANGE_TO_SUNDAY = re.compile(r"\b(MON|TUE|WED|THU|FRI|SAT|0*[1-7])-(?:SUN|0+)\b", re.IGNORECASE)


def canonical(schedule: str) -> str:
    """A nickname has one spelling."""
    return schedule.strip().lower() if schedule.lstrip().startswith("@") else schedule


def _occurrences(schedule: str, after_ms: int) -> CronSim:
    fields = _NICKNAMES.get(canonical(schedule), schedule).split()
    fields[-1:] = [_RANGE_TO_SUNDAY.sub(r"\1-7", weekdays) for weekdays in fields[-1:]]
    return CronSim(" ".join(fields), datetime.fromtimestamp(after_ms // 1000, UTC))


def next_occurrence_ms(schedule: str, after_ms: int) -> int | None:
    """None if there is none. The schedule must have no `schedule_problem`."""
    if canonical(schedule) == ONCE:
        return None
    occurrence = next(_occurrences(schedule, after_ms), None)
    return None if occurrence is None else int(occurrence.timestamp()) * 1000


def schedule_problem(schedule: str) -> str | None:
    if canonical(schedule) == ONCE:
        return None
    try:
        # From a fixed time, so that the verdict never changes. The search covers a whole calendar cycle.
        return (
            None if next_occurrence_ms(schedule, 0) else "no date fits this schedule, so it would never fire"
        )
    except (CronSimError, ValueError) as error:
        if len(schedule.split()) in (5, 6):
            return f"{str(error).lower()}, so this schedule would never fire"
        return (
            f"expected five cron fields, six with seconds first, or one of {', '.join([*_NICKNAMES, ONCE])}"
        )


def ambiguity(schedule: str) -> str | None:
    """Crons differ on whether `*/2` restricts the day. The schedule must have no `schedule_problem`."""
    fields = schedule.split()
    if len(fields) < 5:
        return None
    *time, days, months, weekdays = fields
    if "*" in (days, weekdays) or not (days.startswith("*") or weekdays.startswith("*")):
        return None
    read = _occurrences(schedule, 0)
    if read.days >= set(range(1, 32)) and read.weekdays >= set(range(7)):
        return None
    either = " ".join([*time, days.replace("*", "1-31"), months, weekdays.replace("*", "0-7")])
    return (
        f"this can mean the days that fit both {days} and {weekdays}, as in Unix cron, or those that fit "
        f'either, as in Obelisk. For either, write "{either}". For both, write * for one of the two fields '
        "and check the date in the function"
    )
