"""What `ailab up`, `web`, `worker` and `beat` share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.db import DatabaseError, connection

from ailab.core.database import unapplied_migrations
from ailab.core.errors import Conflict, Unavailable
from ailab.core.files import locked
from ailab.core.supervisor import lock_path


@contextmanager
def alone(name: str) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock_path(name), wait=False))
        except BlockingIOError:
            raise Conflict(f"`ailab {name}` is already running on {settings.AILAB.home}.") from None
        yield


def require_database() -> None:
    """Only the web process migrates, so that an upgrade has one beginning."""
    try:
        if unapplied_migrations():
            raise Unavailable("The database is not up to date. Start `ailab web` of this version first.")
    except DatabaseError as error:
        raise Unavailable(f"Cannot reach the database: {error}. Check AILAB_DATABASE_URL.") from error


def release_database() -> None:
    connection.close()
    if connection.vendor == "postgresql":
        connection.close_pool()  # type: ignore[attr-defined]
