from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from ailab.core.text.cleaning import shorten, storable, visible
from ailab.core.text.phrases import Phrase, joined
from ailab.core.text.sentence import Sentence
from machine.policy.effects import Effects
from machine.policy.plan import Plan

BY_HAND = Phrase("No policy can allow it: ask a person to run it by hand.")
ADD_A_RULE = Phrase("An operator can add a rule.")
DECLARE_IT = Phrase("If it only reads, the machine's owner can declare it for the helper. Else ask a person.")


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

    reason: Sentence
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
    """Reads as a sentence: "`sort` (stage 2) is not in the policy. An operator can...".

    Its cause and its fix are phrases, or the codes of phrases that take no arguments.
    """

    def __init__(self, subject: str, cause: str, fix: str) -> None:
        self.subject, self.cause, self.fix = subject, Phrase(cause), Phrase(fix)
        self.stage: int | None = None

    def __str__(self) -> str:
        subject = f"`{visible(shorten(self.subject, 120))}`" if self.subject else Phrase("The command")
        where = Phrase("(stage {})", self.stage) if self.stage else ""
        return storable(joined(joined(subject, where, visible(self.cause)), visible(self.fix), by=". "))

    def advises(self, *fixes: Phrase) -> bool:
        """Whether its fix is one of these, whatever their arguments."""
        return self.fix.code in [each.code for each in fixes]


def would_work(example: str = "") -> Phrase:
    return Phrase("This would work: `{}`.", example)


@contextmanager
def in_stage(number: int) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.stage = refusal.stage or number
        raise
