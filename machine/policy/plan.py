"""What a person approves, and the sandbox runs."""

import json
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from typing import Any, Self

from pydantic import TypeAdapter

from ailab.core.text.cleaning import digest
from machine.helper.protocol import Order

NULL_DEVICE = "/dev/null"


class Link(StrEnum):
    """How a stage follows the one before it."""

    THEN = ";"
    AND = "&&"
    OR = "||"
    PIPE = "|"

    def runs_after(self, succeeded: bool) -> bool:
        return self is Link.THEN or succeeded == (self is Link.AND)


class Flow(StrEnum):
    READ = "<"
    WRITE = ">"
    APPEND = ">>"
    COPY = ">&"
    TEXT = "<<"


@dataclass(frozen=True)
class Redirect:
    """`target` is a resolved path, the descriptor to copy, or the text itself."""

    descriptor: int
    flow: Flow
    target: str

    @property
    def writes_file(self) -> bool:
        return self.flow in (Flow.WRITE, Flow.APPEND) and self.target != NULL_DEVICE


@dataclass(frozen=True)
class Script:
    name: str
    text: str
    arguments: tuple[str, ...] = ()
    # Read from a file, so the proposer may never have seen it.
    from_disk: bool = False


@dataclass(frozen=True)
class HostRead:
    """The helper's definition that allows a stage, as it was when the stage was planned."""

    name: str
    digest: str


@dataclass(frozen=True)
class Stage:
    """One program to start. Keywords and built-ins, such as `if` and `cd`, have none: the runner does them."""

    program: str
    argv: tuple[str, ...]
    directory: str
    link: Link = Link.THEN
    environment: tuple[tuple[str, str], ...] = ()
    redirects: tuple[Redirect, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    script: Script | None = None
    keyword: str = ""
    # `!`, on the first stage of a pipeline.
    negated: bool = False
    # `$?` in its arguments stands for the last exit code.
    shows_status: bool = False
    host_read: HostRead | None = None

    @property
    def is_cd(self) -> bool:
        return not self.program and self.argv[0] == "cd"

    @property
    def version(self) -> int:
        """The first version of a plan that can hold it."""
        is_old = (self.program or self.is_cd) and not (self.negated or self.shows_status or self.host_read)
        return 1 if is_old else 2


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]
    node: str = "local"
    dry_run: bool = False
    timeout: int = 30
    version: int = 1
    # From version 3. Such a plan has no stages, and its timeout is for each step.
    repair: Order | None = None

    @classmethod
    def from_json(cls, text: str) -> Self:
        plan = READER.validate_json(text)
        assert isinstance(plan, cls)
        return plan

    def to_json(self) -> str:
        return json.dumps(_stored(self), sort_keys=True, separators=(",", ":"), ensure_ascii=False)

    @property
    def hash(self) -> str:
        return digest(self.to_json())

    @property
    def writes(self) -> list[str]:
        return list(dict.fromkeys(path for stage in self.stages for path in stage.writes))


READER = TypeAdapter(Plan)

# People have approved hashes of these, so the list never changes.
_VERSION_1: dict[type, str] = {
    Plan: "stages node dry_run timeout version",
    Stage: "program argv directory link environment redirects reads writes script",
    Redirect: "descriptor flow target",
    Script: "name text arguments from_disk",
}


def _stored(value: Any) -> Any:
    """A field that version 1 lacks is written only where it is used, so adding one changes no hash."""
    if not is_dataclass(value):
        return [_stored(each) for each in value] if isinstance(value, tuple) else value
    always = _VERSION_1.get(type(value), "").split()
    return {
        field.name: _stored(getattr(value, field.name))
        for field in fields(value)
        if field.name in always or getattr(value, field.name) != field.default
    }
