"""The backup that is made by itself before a newer release migrates the database."""

import json
import zipfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.utils import timezone

from ailab.core.errors import Invalid, Unavailable
from ailab.core.models import AuditHead
from ailab.operation.backup import MANIFEST
from ailab.operation.backup.writing import is_in_use, write_backup

KEPT = 3
_SAME_ATTEMPT = timedelta(days=1)


def back_up_first(**kwargs: Any) -> Path | None:
    if not is_in_use():
        return None
    made = sorted(settings.AILAB.home.glob("before-upgrade-*Z.zip"))
    # A unit starts a failed upgrade again and again, and a half-migrated copy must not take the good one's place.
    if made and _is_of_this_attempt(made[-1]):
        return made[-1]
    path = settings.AILAB.home / f"before-upgrade-{timezone.now():%Y%m%d-%H%M%S}Z.zip"
    try:
        write_backup(path)
    except Invalid as error:
        raise Unavailable(f"The database is not upgraded, since its backup failed. {error}") from error
    for older in made[: 1 - KEPT]:
        older.unlink()
    return path


def _is_of_this_attempt(path: Path) -> bool:
    with suppress(OSError, KeyError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        is_recent = abs(timezone.now().timestamp() - path.stat().st_mtime) < _SAME_ATTEMPT.total_seconds()
        return is_recent and json.loads(archive.read(MANIFEST))["audit_head"] == AuditHead.objects.get().hash
    return False
