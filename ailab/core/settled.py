"""For paths that cannot afford a dozen queries: remembers what only an audited change can alter."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, ClassVar, TypeVar, cast

from django.db import DatabaseError, connection

Value = TypeVar("Value")

# Some values also depend on the time, or on a file.
LONGEST_KEPT = 5
pool = ThreadPoolExecutor(8, "database")


class Settled:
    """Tokens, roles, the mode, proposals and settings, as of one head of the audit trail."""

    latest: ClassVar["Settled | None"] = None

    def __init__(self, head: str) -> None:
        self.head, self.since = head, time.monotonic()
        self.values: dict[str, Any] = {}

    @classmethod
    def now(cls) -> "Settled":
        with connection.cursor() as cursor:  # A tenth of the time of the same query through the ORM.
            cursor.execute("SELECT hash FROM core_audithead")
            [head] = cursor.fetchone()
        current = cls.latest
        if current is None or current.head != head or time.monotonic() - current.since > LONGEST_KEPT:
            cls.latest = current = cls(head)
        return current

    def get(self, name: str, read: Callable[[], Value]) -> Value:
        if name not in self.values:
            self.values[name] = read()
        return cast(Value, self.values[name])


async def in_thread(function: Callable[..., Value], *arguments: Any) -> Value:
    """Run code that uses the ORM on a thread that keeps its SQLite connection between calls."""

    def run() -> Value:
        try:
            return function(*arguments)
        except DatabaseError:
            connection.close()
            raise
        finally:
            if connection.vendor != "sqlite":
                connection.close()  # Back to the pool.

    return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, run)
