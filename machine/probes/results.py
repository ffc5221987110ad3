"""What a probe is given, and what it answers."""

from dataclasses import dataclass
from enum import StrEnum

from ailab.core.text.phrases import Phrase
from ailab.core.text.sentence import Sentence
from machine.helper.lives import Life


class Result(StrEnum):
    UP = "u"
    DEGRADED = "s"
    DOWN = "d"
    # The probe could not tell. The watchdog counts that as degraded, and a repair's verification as nothing.
    UNKNOWN = "x"
    # Its own health check has no verdict yet. Nobody counts that.
    STARTING = "w"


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
    # Of a unit or a container.
    life: Life | None = None


def unknown(why: str) -> Outcome:
    return Outcome(Result.UNKNOWN, Phrase("Its state is not known: {}", why))
