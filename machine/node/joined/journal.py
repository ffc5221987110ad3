"""The jobs that this node has begun, for good, and each one's result until the server has it."""

import sqlite3
import threading
from pathlib import Path
from typing import Any

from ailab.core.storage.room import keep_room
from machine.node.messages import Result

# So that a diagnosis can still read once this machine's disk is full.
_ROOM = 6 * 1024 * 1024


class Journal:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        path.touch(0o600)
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.executescript(
            """
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
            CREATE TABLE IF NOT EXISTS begun (job TEXT PRIMARY KEY) WITHOUT ROWID;
            CREATE TABLE IF NOT EXISTS results (job TEXT PRIMARY KEY, result TEXT);
            """
        )
        keep_room(self._database, _ROOM)

    def _sql(self, query: str, *values: str) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    def has_begun(self, job: str) -> bool:
        return bool(self._sql("SELECT 1 FROM begun WHERE job = ?", job))

    def begin(self, job: str) -> None:
        self._sql("INSERT INTO begun VALUES (?)", job)

    def keep(self, job: str, result: Result) -> None:
        self._sql("REPLACE INTO results VALUES (?, ?)", job, result.model_dump_json())

    def undelivered(self) -> dict[str, Result]:
        return {job: Result.model_validate_json(text) for job, text in self._sql("SELECT * FROM results")}

    def forget_result(self, job: str) -> None:
        self._sql("DELETE FROM results WHERE job = ?", job)
