import os
import shutil
from collections.abc import Iterator

from celery import current_app
from django.conf import settings
from django.db import DatabaseError, connection
from kombu.exceptions import OperationalError

from ailab.core.config.values import unknown_settings
from ailab.core.doctor import Finding, checkup, error, ok, warning
from ailab.core.process.serving import lock_path
from ailab.core.storage.database import require_whole, unapplied_migrations
from ailab.core.storage.faults import disk_fault, is_full
from ailab.core.storage.files import is_locked

LOW_DISK = 200 * 1024 * 1024


@checkup
def state_folder() -> Iterator[Finding]:
    home = settings.AILAB.home
    if not os.access(home, os.W_OK):
        yield error(f"{home} is not writable. Run AI-LAB as its owner, or set AILAB_HOME.")
    elif is_full():
        yield error(f"The disk of {home} is full, so little more can be stored. Free some space.")
    elif shutil.disk_usage(home).free < LOW_DISK:
        yield warning(f"The disk of {home} is nearly full. Free some space.")
    elif home.stat().st_mode & 0o077:
        yield warning(f"Other users can open {home}. Run: chmod 700 {home}")
    else:
        yield ok(str(home))


@checkup
def setting() -> Iterator[Finding]:
    yield from map(warning, unknown_settings())


@checkup
def database() -> Iterator[Finding]:
    try:
        require_whole()
        if count := unapplied_migrations():
            yield warning(f"{count} migrations are not applied. `ailab up` applies them.")
        else:
            yield ok(f"{connection.display_name}, up to date")
    except DatabaseError as problem:
        if fault := disk_fault(problem):
            raise fault from problem
        yield error(f"{str(problem).strip()}. Check AILAB_DATABASE_URL, or the file in the state folder.")


@checkup
def broker() -> Iterator[Finding]:
    if not settings.AILAB.redis_url:
        yield ok("Embedded, in the state folder")
        return
    try:
        with current_app.connection_for_write() as link:
            link.ensure_connection(max_retries=0)
        yield ok("Redis")
    except OperationalError as problem:
        yield error(f"Redis does not answer ({problem}). Start it, or correct AILAB_REDIS_URL.")


@checkup
def server() -> Iterator[Finding]:
    if is_locked(lock_path()):
        yield ok("`ailab up` is running")
    elif not settings.AILAB.database_url:
        yield warning("`ailab up` is not running on this state folder, so approved commands wait.")
    if settings.AILAB.public_url.startswith("http:"):
        yield warning("AILAB_PUBLIC_URL is plain HTTP: others on the network can read passwords and tokens.")
