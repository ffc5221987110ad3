from contextlib import suppress
from datetime import UTC, datetime

from django.utils import timezone

EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138, and as milliseconds 1973, so the two cannot be confused.
MILLISECONDS_FROM = 1e11


def parse_time(value: object) -> datetime:
    """Read epoch seconds, epoch milliseconds or ISO 8601. Without a zone, a time is in AILAB_TIME_ZONE."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError, OSError):
            moment = from_iso(value) if isinstance(value, str) and "-" in value[1:] else from_epoch(value)
            if EARLIEST <= moment < LATEST:
                return moment.astimezone(UTC)
    raise ValueError("Must be epoch seconds or an ISO 8601 time, from 1970 to 2199.")


def from_epoch(value: str | float) -> datetime:
    number = float(value)
    return datetime.fromtimestamp(number / 1000 if number >= MILLISECONDS_FROM else number, UTC)


def from_iso(text: str) -> datetime:
    moment = datetime.fromisoformat(text.strip().upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.get_default_timezone())
