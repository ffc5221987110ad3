"""Translates stored English that is put together from parts: refusals, assessments and the actions' errors."""

import re
import tomllib
from functools import cache
from pathlib import Path

from django.utils.text import get_text_list
from django.utils.translation import get_language
from django.utils.translation import gettext as _

_LOCALE = Path(__file__).parents[2] / "locale"
_LONGEST_LINE = 1500
_REFUSAL = re.compile(
    r"(?P<subject>`.*?`|The command)(?: \(stage (?P<stage>\d+)\))? (?P<cause>[a-z].*?)\. (?P<fix>.*)"
)
_NEXT_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z`])")

_Table = list[tuple[re.Pattern[str], str]]


@cache
def _tables(language: str) -> dict[str, _Table]:
    """The longest first, so that a phrase wins over a shorter one that also fits."""
    path = _LOCALE / language / "phrases.toml"
    return {
        name: [
            (re.compile("(.+?)".join(map(re.escape, english.split("{}")))), table[english])
            for english in sorted(table, key=len, reverse=True)
        ]
        for name, table in (tomllib.loads(path.read_text("utf-8")) if path.exists() else {}).items()
    }


def translate(text: str) -> str:
    """What is not recognised stays as it is."""
    if not (tables := _tables(get_language() or "en")):
        return text
    return "\n".join(_line(line, tables) if len(line) <= _LONGEST_LINE else line for line in text.split("\n"))


def _line(line: str, tables: dict[str, _Table]) -> str:
    causes = tables["causes"]
    if (refusal := _REFUSAL.fullmatch(line)) and (cause := _cause(refusal["cause"], causes)):
        subject = _("The command") if refusal["subject"] == "The command" else refusal["subject"]
        stage = _(" (stage %s)") % refusal["stage"] if refusal["stage"] else ""
        return f"{subject}{stage} {cause}. {_sentences(refusal['fix'], tables['sentences'])}"
    assessment = re.fullmatch(r"It (.+)\.", line)
    if assessment and all(reasons := [_cause(each, causes) for each in assessment[1].split(" and ")]):
        joined = get_text_list(reasons, _("and"))
        return f"{joined[0].upper()}{joined[1:]}."
    return _sentences(line, tables["sentences"])


def _cause(text: str, table: _Table) -> str:
    for pattern, translation in table:
        if found := pattern.fullmatch(text):
            return translation.format(*(_cause(value, table) or value for value in found.groups()))
    return ""


def _sentences(text: str, table: _Table) -> str:
    def one(sentence: str) -> str:
        fitting = ((pattern.fullmatch(sentence), translation) for pattern, translation in table)
        return next(
            (translation.format(*found.groups()) for found, translation in fitting if found), sentence
        )

    return " ".join(map(one, _NEXT_SENTENCE.split(text)))
