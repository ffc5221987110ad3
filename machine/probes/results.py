"""What a probe is given, and what it answers."""

from dataclasses import dataclass
from enum import StrEnum

from ailab.core.text.sentence import Sentence


class Result(StrEnum):
    UP = "u"
    DEGRADED = "s"
    DOWN = "d"


@dataclass(frozen=True)
class Target:
    """As much of a check as a probe needs."""

    pk: int
    kind: str
    target: str
    timeout: float = 5
    slow_after: float | None = None
    status: int | None = None
    contains: str = ""
    model: str = ""
    key_variable: str = ""
    verify_tls: bool = True
    follow_redirects: bool = False
    full_percent: int = 90
    certificate_days: int = 0


@dataclass(frozen=True)
class Outcome:
    result: Result
    detail: Sentence
    # It works, and the result only warns of what is to come.
    is_forecast: bool = False
