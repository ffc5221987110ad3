"""What lets an alert, its diagnosis, a login and an approval through once the state folder's disk is full."""

import os
import shutil

from django.conf import settings
from django.db import connection

from ailab.core.storage.faults import is_full
from ailab.core.storage.files import replace
from ailab.core.storage.room import keep_room

# Twice what SQLite lets its log grow to before it starts that again.
IN_THE_DATABASE = 8 * 1024 * 1024
# For a file system such as Btrfs or ZFS, on which even overwriting takes free room.
IN_A_FILE = 4 * 1024 * 1024


def keep_reserve() -> None:
    release_reserve()
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        keep_room(connection.connection, IN_THE_DATABASE)
    path = settings.AILAB.home / "reserve"
    if not path.exists() and shutil.disk_usage(path.parent).free > 3 * IN_A_FILE:
        replace(path, [os.urandom(IN_A_FILE)])  # A file system that compresses would set no zeros aside.


def release_reserve() -> None:
    if is_full():
        (settings.AILAB.home / "reserve").unlink(missing_ok=True)
