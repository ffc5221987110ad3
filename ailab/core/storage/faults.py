"""Says what is wrong when the database or the state folder fails."""

import asyncio
import errno
import logging
import os
import shutil
import sqlite3
import time
from contextlib import suppress

from django.conf import settings
from django.db import InterfaceError, OperationalError

from ailab.core.errors import Unavailable

logger = logging.getLogger(__name__)

DISK_FULL = "disk_full"
# With less than this, SQLite fails in several ways, and most of them do not mention the disk.
_NO_ROOM = 64 * 1024
_POSTGRESQL_DISK_FULL = "53100"
_PATIENCE = 2
_DATABASE_ERRORS = (OperationalError, InterfaceError, sqlite3.OperationalError)

_last_look: tuple[float, "asyncio.Task[bool]"] | None = None


def is_full() -> bool:
    with suppress(OSError):
        return shutil.disk_usage(settings.AILAB.home).free < _NO_ROOM
    return False


def explain(error: BaseException) -> Unavailable | None:
    """None if the error is about something else."""
    if known := disk_fault(error):
        return known
    if not isinstance(error, _DATABASE_ERRORS):
        return None
    if _sqlite_code(error) == sqlite3.SQLITE_BUSY:
        return Unavailable("Another process keeps the database locked. Try again.", code="database")
    logger.error("The database failed: %s", error)
    return _not_answering()


def disk_fault(error: BaseException | None) -> Unavailable | None:
    """If a full or read-only disk caused this error, or one that led to it."""
    if error is None:
        return None
    if getattr(error, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
        return Unavailable(
            "PostgreSQL's disk is full, so nothing can be stored. Free some space.", code=DISK_FULL
        )
    if isinstance(error, sqlite3.OperationalError):
        code = _sqlite_code(error)
        return (
            _read_only()
            if code == sqlite3.SQLITE_READONLY
            else _about_the_folder(full=code == sqlite3.SQLITE_FULL)
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return _about_the_folder()
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS):
        return _read_only() if str(error.filename).startswith(str(settings.AILAB.home)) else None
    return disk_fault(error.__cause__ or error.__context__)


def _sqlite_code(error: BaseException) -> int:
    return int(getattr(error.__cause__ or error, "sqlite_errorcode", 0)) & 0xFF


class WithoutDiskTracebacks(logging.Filter):
    """Everything fails on a full disk, and a traceback for each would only bury the cause."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and (fault := disk_fault(record.exc_info[1])):
            record.msg, record.args, record.exc_info = str(fault), (), None
        return True


def _about_the_folder(*, full: bool = False) -> Unavailable | None:
    home = settings.AILAB.home
    if not os.access(home, os.W_OK):
        return _read_only()
    return no_room() if full or is_full() else None


def no_room() -> Unavailable:
    home = settings.AILAB.home
    return Unavailable(
        f"The disk of {home} is full, so this cannot be stored. Free some space.", code=DISK_FULL
    )


def _read_only() -> Unavailable:
    fix = "Run AI-LAB as its owner, and check that its disk is not mounted read-only."
    return Unavailable(
        f"The state folder {settings.AILAB.home}, or a file in it, cannot be written. {fix}", code="read_only"
    )


def _not_answering() -> Unavailable:
    return Unavailable("The database is not answering. Run `ailab doctor`.", code="database")


async def require_answering() -> None:
    """A frozen PostgreSQL keeps its connections open, so a query waits for good. Only a new connection can tell."""
    global _last_look
    if not settings.AILAB.database_url:
        return
    if _last_look is None or (_last_look[1].done() and time.monotonic() > _last_look[0] + _PATIENCE):
        _last_look = time.monotonic(), asyncio.create_task(_is_frozen())
    if await asyncio.shield(_last_look[1]):
        raise Unavailable(
            f"{_not_answering()} This request may still take effect once it does.", code="database"
        )


async def _is_frozen() -> bool:
    import psycopg

    try:
        await (
            await psycopg.AsyncConnection.connect(settings.AILAB.database_url, connect_timeout=_PATIENCE)
        ).close()
    except psycopg.Error as error:
        return isinstance(error, psycopg.errors.ConnectionTimeout)
    return False
