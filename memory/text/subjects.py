"""What a question is about: the services that it names, and the words that are left without them."""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import pairwise

from ailab.core.text.cleaning import fold
from memory.text.words import ARTICLES, AT, STOP_WORDS, TOKEN, WORD, keywords, stem

_SHORTEST_PART, _LONG_NAME = 3, 8
_PLAIN = {*AT, *STOP_WORDS, "service", "daemon", "container", "app", "main"}


def _spellings(name: str) -> set[str]:
    """People write pi-hole and pihole alike, and postgres for postgresql."""
    key = "".join(WORD.findall(fold(name)))
    return {key, *(key[:-cut] for cut in (1, 2) if len(key) - cut >= _LONG_NAME)} - {""}


def names_of(service: str) -> set[str]:
    """Also each of its parts, so that redis finds redis-server."""
    parts = [part for part in WORD.findall(fold(service)) if len(part) >= _SHORTEST_PART and part.isalpha()]
    return _spellings(service).union(*(_spellings(part) for part in parts if part not in _PLAIN))


def possible_names(text: str) -> dict[str, list[tuple[int, int]]]:
    """Each word and each pair of words, with where it stands."""
    words = list(TOKEN.finditer(text))
    found: dict[str, list[tuple[int, int]]] = {}
    for first, last in [*zip(words, words, strict=True), *pairwise(words)]:
        if first is last or not {fold(first[0]), fold(last[0])} <= STOP_WORDS:
            spellings = (
                _spellings(first[0].removesuffix(".service")) if first is last else {fold(first[0] + last[0])}
            )
            for name in spellings:
                found.setdefault(name, []).append((first.start(), last.end()))
    return found


def without_services(text: str, names: set[str]) -> str:
    possible = possible_names(text)
    for start, end in (span for name in names for span in possible.get(name, ())):
        text = text[:start] + " " * (end - start) + text[end:]
    return " ".join(text.split())


def without_places(text: str, is_node: Callable[[str], bool]) -> str:
    """Without each node, and the "on" before it."""
    before = rf"(?:\b(?:{'|'.join(AT)})\s+(?:(?:{'|'.join(ARTICLES)})\s+)?)?"
    return re.sub(
        rf"(?i){before}({TOKEN.pattern})", lambda found: "" if is_node(found[1]) else found[0], text
    )


@cache
def _vague_words() -> frozenset[str]:
    lines = (files("memory") / "samples/vague.txt").read_text("utf-8").splitlines()
    said = " ".join(line for line in lines if not line.startswith("#"))
    return frozenset([*keywords(said), *map(stem, AT), "local"])


def particulars(text: str) -> set[str]:
    """The keywords that say more than that something fails."""
    return set(keywords(text)) - _vague_words()


def lone_subject(text: str) -> str:
    """The one such keyword in a question like "redis on gpu-b is down", or nothing."""
    placeless = re.sub(rf"(?i)\b(?:on|en|at)\s+{TOKEN.pattern}", " ", text)
    found = particulars(placeless)
    return found.pop() if len(found) == 1 and len(set(keywords(placeless))) > 1 else ""
