"""Backups on a schedule. The folder itself says when the last was made, so this needs no state."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from ailab.core.audit import SYSTEM
from ailab.core.config.schedules import next_run
from ailab.core.errors import AppError, Invalid
from ailab.core.models import Lease
from ailab.core.nodes import LOCAL
from ailab.core.process.background import take_lease
from ailab.core.text.phrases import Phrase
from ailab.operation.backup.writing import write_backup
from incidents.actions import report, withdraw_signal
from incidents.episodes import holding
from incidents.models import Severity
from incidents.reports import EventType, Report

_NAME, _PATTERN = "ailab-%Y%m%d-%H%M%SZ.zip", f"ailab-{'[0-9]' * 8}-{'[0-9]' * 6}Z.zip"
_SIGNAL = _LEASE = "scheduled backup"
TRY_AGAIN_AFTER = timedelta(minutes=30)


def back_up_if_due() -> None:
    if (folder := settings.AILAB.backup.folder) is None:
        if _is_failing():
            withdraw_signal(_SIGNAL)
        return
    if not _is_due(folder) or not take_lease(_LEASE, secrets.token_hex(8), TRY_AGAIN_AFTER):
        return
    try:
        _back_up(folder)
    except (
        AppError,
        OSError,
        DatabaseError,
    ) as error:  # The lease stays, as the pause before the next attempt.
        if not _is_failing():
            _report(EventType.SERVICE_DOWN, Severity.CRITICAL, f"The scheduled backup failed. {error}")
        return
    Lease.objects.filter(name=_LEASE).delete()
    if _is_failing():
        _report(EventType.RECOVERED, Severity.INFO, Phrase("The scheduled backup has worked again"))


def made_in(folder: Path) -> dict[datetime, Path]:
    """The oldest first. One from the future, made while the clock was wrong, must not hold up the next."""
    try:
        made = {
            datetime.strptime(path.name, _NAME).replace(tzinfo=UTC): path for path in folder.glob(_PATTERN)
        }
    except (OSError, ValueError):
        return {}
    return {moment: made[moment] for moment in sorted(made) if moment <= timezone.now()}


def _is_due(folder: Path) -> bool:
    last, zone = max(made_in(folder), default=None), timezone.get_default_timezone()
    return last is None or next_run(settings.AILAB.backup.schedule, last, zone) <= timezone.now()


def _back_up(folder: Path) -> None:
    if not folder.is_dir():  # Making it could hide that a disk is not mounted.
        raise Invalid(f"There is no folder {folder}. Make it, for AI-LAB's user, or mount its disk.")
    for cut_short in [*folder.glob(f".{_PATTERN}.*"), *folder.glob(f"{_PATTERN}.partial")]:
        cut_short.unlink()
    write_backup(folder / f"{timezone.now():{_NAME}}")
    for older in list(made_in(folder).values())[: -settings.AILAB.backup.keep]:
        older.unlink()


def _is_failing() -> bool:
    return _SIGNAL in holding.failing_signals()


def _report(event: EventType, severity: str, message: str) -> None:
    report(
        [Report(event, severity, LOCAL, "ailab-backup", message, "watchdog", signal=_SIGNAL)], actor=SYSTEM
    )
