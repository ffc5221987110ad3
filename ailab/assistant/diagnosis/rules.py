"""Finds the first rule of causes.toml that fits some lines. Plain Python."""

import re
import shlex
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from string import Template

from pydantic import BaseModel, ConfigDict, Field

Values = Mapping[str, str]
_MATCHES_NOTHING = "(?!)"


@dataclass(frozen=True)
class Line:
    text: str
    # The command that printed it. Empty for a line that came with an event.
    proposal: str = ""


# By source, the likeliest line first.
Lines = Mapping[str, Sequence[Line]]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Sign(_Table):
    sources: str = Field(alias="in")
    has: str
    most: int = 1

    def find(self, lines: Lines, words: Values, values: Values) -> Iterator[tuple[Line, Values]]:
        """Each line that has it, with the values that are known then."""
        known = {**words, **{name: re.escape(value) for name, value in values.items()}}
        pattern = re.compile(Template(self.has).safe_substitute(known), re.IGNORECASE)
        for source in self.sources.split(", "):
            for line in lines.get(source, ()):
                if found := pattern.search(line.text):
                    yield line, {**values, **found.groupdict("")}


class Rule(_Table):
    name: str
    signs: tuple[Sign, ...]
    unless: tuple[Sign, ...] = ()
    hints: tuple[Sign, ...] = ()
    reads: dict[str, str] = {}
    en: str
    es: str
    repairs: tuple[str, ...] = ()
    shared: str = ""
    outside: bool = False
    leads_on: bool = False
    vague: bool = False


class Rules(_Table):
    words: dict[str, str]
    cause: tuple[Rule, ...]
    symptom: tuple[Rule, ...]


@dataclass(frozen=True)
class Match:
    rule: Rule
    values: Values
    # The lines that made it fit, and those that only add to the picture.
    signs: tuple[Line, ...]
    hints: tuple[Line, ...]

    @property
    def quotes(self) -> list[Line]:
        return list({line.text: line for line in (*self.signs, *self.hints)}.values())

    def reads(self, **more: str) -> dict[str, str]:
        """By source. A value comes from a log, so it stays one word."""
        quoted = {name: shlex.quote(value) for name, value in {**self.values, **more}.items()}
        return {source: Template(line).substitute(quoted) for source, line in self.rule.reads.items()}


@cache
def rules() -> Rules:
    return Rules(**tomllib.loads(Path(__file__).with_name("causes.toml").read_text("utf-8")))


def first_match(latest: Lines, whole: Lines, ports: Collection[int] = ()) -> Match | None:
    """The end of a log is tried before all of it, so that a harmless error earlier on does not mislead."""
    known = rules()
    words = known.words | {"ports": "|".join(map(str, ports)) or _MATCHES_NOTHING}
    for candidates, lines in [(known.cause, latest), (known.cause, whole), (known.symptom, whole)]:
        for rule in candidates:
            for signs, values in _fits(rule.signs, lines, words, {}):
                if not any(next(sign.find(whole, words, values), None) for sign in rule.unless):
                    found = (islice(sign.find(whole, words, values), sign.most) for sign in rule.hints)
                    return Match(rule, values, signs, tuple(line for each in found for line, _ in each))
    return None


def _fits(
    signs: Sequence[Sign], lines: Lines, words: Values, values: Values
) -> Iterator[tuple[tuple[Line, ...], Values]]:
    """Each way to find all the signs. A later one may use what an earlier one captured."""
    if not signs:
        yield (), values
        return
    for line, known in signs[0].find(lines, words, values):
        for others, complete in _fits(signs[1:], lines, words, known):
            yield (line, *others), complete
