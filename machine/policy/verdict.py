from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from ailab.core.text.cleaning import shorten, storable, visible
from machine.policy.effects import Effects
from machine.policy.plan import Plan


class Risk(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @property
    def rank(self) -> int:
        return list(Risk).index(self)


@dataclass(frozen=True)
class Problem:
    """One reason for a refusal. `stage` is None if the whole line is at fault."""

    stage: int | None
    message: str


@dataclass(frozen=True)
class Verdict:
    """`reason` explains a refusal, or else the assessed risk."""

    reason: str
    risk: Risk = Risk.HIGH
    plan: Plan | None = None
    policy_version: str = ""
    effects: Effects | None = None
    problems: tuple[Problem, ...] = ()
    # A line like the refused one, which would pass.
    suggestion: str | None = None

    @property
    def allowed(self) -> bool:
        return self.plan is not None


class Refusal(Exception):
    """Reads as a sentence: "`sort` (stage 2) is not in the policy. An operator can..."."""

    def __init__(self, subject: str, cause: str, fix: str) -> None:
        self.subject, self.cause, self.fix = subject, cause, fix
        self.stage: int | None = None

    def __str__(self) -> str:
        subject = f"`{visible(shorten(self.subject, 120))}`" if self.subject else "The command"
        where = f" (stage {self.stage})" if self.stage else ""
        return storable(f"{subject}{where} {visible(self.cause)}. {visible(self.fix)}")


@contextmanager
def in_stage(number: int) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.stage = refusal.stage or number
        raise
