import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection, transaction
from django.db.migrations.executor import MigrationExecutor

from ailab.core.errors import Unavailable
from ailab.core.files import locked


def unapplied_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def migrate(*, always: bool = False) -> None:
    """Bring the database up to date. `always` also repeats the steps that follow a migration."""
    try:
        with locked(settings.AILAB.home / "migrate.lock"), among_machines("migrate"):
            if always or unapplied_migrations():
                call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
    except DatabaseError as error:
        raise Unavailable(f"Cannot prepare the database: {error}. Run `ailab doctor`.") from error


@contextmanager
def serialized(name: str) -> Iterator[None]:
    """A transaction that no other of the same name overlaps. To audit in one, enter `audited` first."""
    with transaction.atomic():
        if connection.vendor == "postgresql":  # SQLite's transaction is the lock already.
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [zlib.crc32(name.encode())])
        yield


@contextmanager
def among_machines(name: str) -> Iterator[None]:
    """A lock that spans transactions, and dies with its connection."""
    if connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [key := zlib.crc32(name.encode())])
        try:
            yield
        finally:
            cursor.execute("SELECT pg_advisory_unlock(%s)", [key])


@contextmanager
def giving_way() -> Iterator[None]:
    """One of many writes in a row. SQLite's waiters only poll, so without a pause they could starve."""
    began = time.monotonic()
    yield
    time.sleep(min((time.monotonic() - began) / 4, 0.1))
