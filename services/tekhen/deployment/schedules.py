"""When a cron schedule fires."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

ONCE = "@once"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_occurrence_ms(schedule: str, after_ms: int) -> int | None:
    """None if there is none. The schedule must have no `schedule_problem`."""
    if schedule == ONCE:
        return None
    after = datetime.fromtimestamp(after_ms // 1000, UTC)
    occurrence = next(CronSim(_NICKNAMES.get(schedule, schedule), after), None)
    return None if occurrence is None else int(occurrence.timestamp()) * 1000


def schedule_problem(schedule: str) -> str | None:
    if schedule == ONCE:
        return None
    try:
        # From a fixed time, so that the verdict never changes. The search outlasts the calendar's cycle.
        return (
            None if next_occurrence_ms(schedule, 0) else "no date fits this schedule, so it would never fire"
        )
    except (CronSimError, ValueError) as error:
        if len(schedule.split()) in (5, 6):
            return f"{str(error).lower()}, so this schedule would never fire"
        return (
            f"expected five cron fields, six with seconds first, or one of {', '.join([*_NICKNAMES, ONCE])}"
        )
