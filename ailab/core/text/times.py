from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138, and as milliseconds 1973, so the two cannot be confused.
MILLISECONDS_FROM = 1e11


def parse_time(value: object, zone: tzinfo = UTC) -> datetime:
    """Read epoch seconds, epoch milliseconds or ISO 8601. A time that names no zone is in `zone`."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError, OSError):
            is_iso = isinstance(value, str) and "-" in value[1:]
            moment = from_iso(str(value), zone) if is_iso else from_epoch(value)
            if EARLIEST <= moment < LATEST:
                return moment.astimezone(UTC)
    raise ValueError("Must be epoch seconds or an ISO 8601 time, from 1970 to 2199.")


def from_epoch(value: str | float) -> datetime:
    number = float(value)
    return datetime.fromtimestamp(number / 1000 if number >= MILLISECONDS_FROM else number, UTC)


def from_iso(text: str, zone: tzinfo) -> datetime:
    moment = datetime.fromisoformat(text.strip().upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def span(elapsed: timedelta, language: str | None = "en") -> str:
    """From two hours on it has a second unit, or 2 h 59 min would read as 2 h."""
    seconds = max(elapsed.total_seconds(), 0)
    for size, smaller, unit in [(86400, 3600, "h"), (3600, 60, "min")]:
        if seconds >= 2 * size:
            rest = seconds % size // smaller
            return f"{_roughly(elapsed, language)} {rest:.0f} {unit}" if rest else _roughly(elapsed, language)
    return _roughly(elapsed, language)


def _roughly(elapsed: timedelta, language: str | None) -> str:
    seconds = max(elapsed.total_seconds(), 0)
    for size, unit in [(86400, "días" if language == "es" else "days"), (3600, "h"), (60, "min")]:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"


def age(elapsed: timedelta, language: str | None = "en") -> str:
    return f"hace {_roughly(elapsed, language)}" if language == "es" else f"{_roughly(elapsed, language)} ago"
