from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from ailab.core.errors import Unavailable
from ailab.core.files import locked


def unapplied_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def migrate(*, always: bool = False) -> None:
    """Bring the database up to date. `always` also repeats the steps that follow a migration."""
    try:
        with locked(settings.AILAB.home / "migrate.lock"):
            if always or unapplied_migrations():
                call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
    except DatabaseError as error:
        raise Unavailable(f"Cannot prepare the database: {error}. Run `ailab doctor`.") from error
