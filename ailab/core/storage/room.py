"""Lets a SQLite database go on being written once its disk is full. It uses the standard library alone.

Room that is merely freed is taken at once by whatever filled the disk. So it is kept inside the database's own files,
as free pages and as a journal that stays long, which SQLite uses before it asks the disk for more.
"""

import shutil
import sqlite3
from pathlib import Path


def keep_room(database: sqlite3.Connection, size: int) -> None:
    """Top it up to `size` bytes once half is used, if the disk can spare them. Call it outside a transaction."""
    path = Path(database.execute("PRAGMA database_list").fetchone()[2])
    [(free,)] = database.execute(
        "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    )
    journal = sum(
        each.stat().st_size for each in (Path(f"{path}-wal"), Path(f"{path}-journal")) if each.exists()
    )
    if (free < size / 2 or journal < size) and shutil.disk_usage(path.parent).free > 3 * size:
        database.execute("DROP TABLE IF EXISTS room")
        database.execute("CREATE TABLE room (filler)")
        database.execute("INSERT INTO room VALUES (zeroblob(?))", [size])
        # A rollback journal holds only the pages that are overwritten.
        database.execute("UPDATE room SET filler = CAST(printf('%.*c', ?, '.') AS BLOB)", [size])
        database.execute("DROP TABLE room")
