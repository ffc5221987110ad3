"""The registry behind `ailab doctor`. An app adds to it with `@checkup` in its `checkups.py`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from django.db import DatabaseError
from django.utils.module_loading import autodiscover_modules

from ailab.core.errors import AppError
from ailab.core.storage.faults import disk_fault


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str


def ok(message: str) -> Finding:
    return Finding(Level.OK, message)


def warning(message: str) -> Finding:
    return Finding(Level.WARNING, message)


def error(message: str) -> Finding:
    return Finding(Level.ERROR, message)


Checkup = Callable[[], Iterable[Finding]]
registry: list[Checkup] = []


def checkup(function: Checkup) -> Checkup:
    """Register a checkup. Its name is the subject that the doctor prints."""
    registry.append(function)
    return function


def examine() -> Iterator[tuple[str, Finding]]:
    autodiscover_modules("checkups")
    for function in registry:
        subject = function.__name__.replace("_", " ")
        try:
            for finding in function():
                yield subject, finding
        except AppError as problem:
            yield subject, error(str(problem))
        except OSError as problem:
            yield subject, error(str(disk_fault(problem) or problem))
        except DatabaseError:
            yield subject, warning("Not checked, because the database is not ready.")
