"""The modes, what each one allows, and how one leads to another."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ailab.core.errors import Conflict
from ailab.core.text.phrases import Phrase, joined

LONGEST_TTL = 30 * 24 * 3600


class Mode(StrEnum):
    READONLY = "readonly"
    PLAN = "plan"
    BUILD = "build"
    EXECUTE = "execute"


class Capability(StrEnum):
    PROPOSE = Phrase("be proposed")
    APPROVE = Phrase("be approved")
    RUN = Phrase("be run")


CAPABILITIES: dict[Mode, frozenset[Capability]] = {
    Mode.READONLY: frozenset(),
    Mode.PLAN: frozenset({Capability.PROPOSE}),
    Mode.BUILD: frozenset({Capability.PROPOSE}),
    Mode.EXECUTE: frozenset(Capability),
}


@dataclass(frozen=True)
class ModeState:
    mode: Mode = Mode.PLAN
    previous_mode: Mode | None = None
    reason: str = ""
    updated_at: datetime | None = None
    updated_by: str = ""
    expires_at: datetime | None = None

    def allows(self, capability: Capability) -> bool:
        return capability in CAPABILITIES[self.mode]

    def guard(self, capability: Capability) -> None:
        """The one check of a capability."""
        if not self.allows(capability):
            needed = next(mode for mode in Mode if capability in CAPABILITIES[mode])
            fix = Phrase("An approver can switch to {}.", needed)
            raise Conflict(
                joined(Phrase("Commands cannot {} in {} mode.", capability.value, self.mode), fix),
                code="wrong_mode",
            )


def can_transition(current: Mode | str, target: Mode | str) -> bool:
    if current == target or not {current, target} <= set(Mode):
        return False
    return current != Mode.READONLY or target == Mode.PLAN


def requires_reason(target: Mode | str) -> bool:
    return target == Mode.EXECUTE
