"""Released names that AI-LAB no longer needs. Nothing is cached between requests, so a change counts at once."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

from ailab.core.database import in_thread, pool

__all__ = ["LONGEST_KEPT", "Settled", "in_thread", "pool"]

Value = TypeVar("Value")

LONGEST_KEPT = 0


class Settled:
    """Whatever takes one as `settled` ignores it."""

    latest: ClassVar["Settled | None"] = None

    def __init__(self, head: str = "") -> None:
        self.head = head

    @classmethod
    def now(cls) -> "Settled":
        return cls()

    def get(self, name: str, read: Callable[[], Value]) -> Value:
        return read()
