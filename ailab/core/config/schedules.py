"""Cron schedules."""

from datetime import UTC, datetime, tzinfo

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_run(schedule: str, after: datetime, zone: tzinfo) -> datetime:
    """As cron would run it by that zone's clocks. Raises ValueError for a schedule that is wrong, or never due."""
    try:
        return next(CronSim(_NICKNAMES.get(schedule.strip(), schedule), after.astimezone(zone))).astimezone(
            UTC
        )
    except (CronSimError, StopIteration) as error:
        raise ValueError(str(error) or "It is never due") from error
