"""A repair as a command line, and the repair that an ordinary line asks for."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from ailab.core.text.phrases import Phrase
from machine.helper.protocol import Refused
from machine.helper.repairs import PLACEHOLDER, Repair

_START = ["ailab", "repair"]
_ALONE = Phrase("A repair stands alone in its line, as `ailab repair NAME KEY=VALUE`.")


def line_of(name: str, arguments: Mapping[str, str]) -> str:
    return shlex.join([*_START, name, *(f"{key}={value}" for key, value in sorted(arguments.items()))])


def is_repair(line: str) -> bool:
    return line.split(maxsplit=2)[:2] == _START


def read_line(line: str) -> tuple[str, dict[str, str]]:
    try:
        name, *pairs = shlex.split(line)[2:] or [""]
    except ValueError:
        raise Refused(_ALONE) from None
    if not all("=" in pair for pair in pairs):
        raise Refused(_ALONE)
    if len(arguments := dict(pair.split("=", 1) for pair in pairs)) < len(pairs):
        raise Refused(Phrase("Give each of a repair's arguments once."))
    return name, arguments


def meant_by(line: str, repairs: Iterable[Repair]) -> tuple[Repair, dict[str, str]] | None:
    commands = list(_commands_in(line))
    for repair in repairs:
        # One step of several, such as the restart after a restore, is not what the repair is for.
        forms = [each.split() for each in repair.instead_of] or (
            repair.steps if len(repair.steps) == 1 else []
        )
        for arguments in (_match(_plain(form), typed) for form in forms for typed in commands):
            with suppress(Refused):
                if arguments is not None:
                    repair.judge(arguments)
                    return repair, arguments
    return None


def _commands_in(line: str) -> Iterator[list[str]]:
    for each in line.splitlines():
        words = shlex.shlex(each, posix=True, punctuation_chars=";&|")
        words.whitespace_split = True
        with suppress(ValueError):
            for is_link, command in groupby(words, lambda word: not word.strip(";&|")):
                if not is_link:
                    yield _plain([word for word in command if word != "sudo" and not re.match(r"\d?>", word)])


def _plain(words: list[str]) -> list[str]:
    """`/bin/systemctl restart nginx.service` says the same as `systemctl restart nginx`."""
    program = [word.rpartition("/")[2] for word in words[:1]]
    return [*program, *(word.removesuffix(".service") for word in words[1:])]


def _match(form: list[str], typed: list[str]) -> dict[str, str] | None:
    """The arguments that would turn the form into the typed words."""
    parts = PLACEHOLDER.split("\0".join(form))
    pattern = "([^\0]{1,255})".join(map(re.escape, parts[::2]))
    found = re.fullmatch(pattern, "\0".join(typed))
    return dict(zip(parts[1::2], found.groups(), strict=True)) if found else None
