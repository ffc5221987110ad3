"""Deterministic guards: named regular expressions, matched without case, accents or invisible characters."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import regex

from ailab.core.text import fold

INVISIBLE = regex.compile(r"\p{Cf}")
# How far back a pattern can look, into text that has been streamed already.
LOOKBEHIND = 80


def plain(text: str) -> str:
    return text.lower() if text.isascii() else INVISIBLE.sub("", fold(text))


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    try:
        # Folding ASCII too would turn \W into \w.
        folded = "".join(each if each.isascii() else fold(each) for each in pattern)
        compiled = regex.compile(folded, regex.IGNORECASE | regex.MULTILINE)
    except regex.error as error:
        raise ValueError(f"not a regular expression ({error})") from error
    if compiled.search(""):
        raise ValueError("matches everything")
    return compiled


class Guard:
    def __init__(self, rules: Mapping[str, Sequence[str]], *, any_spacing: bool = False) -> None:
        self.any_spacing = any_spacing
        self.rules = [
            (name, compile_pattern(pattern)) for name, patterns in rules.items() for pattern in patterns
        ]

    def check(self, text: str) -> str:
        """The name of the first rule that matches, or nothing."""
        folded = " ".join(plain(text).split()) if self.any_spacing else plain(text)
        return next((name for name, pattern in self.rules if pattern.search(folded)), "")


class Gate:
    """Lets a streamed reply through as it arrives, holding back only what could still become a match."""

    def __init__(self, guard: Guard, *, hold_all: bool = False) -> None:
        self.guard, self.hold_all = guard, hold_all
        self.behind = self.held = self.released = self.rule = ""

    def feed(self, text: str, *, last: bool = False) -> str:
        """What is now safe to send. Once `rule` is set, nothing more is."""
        self.held += text
        if self.rule or (self.hold_all and not last):
            return ""
        folded = self.behind + plain(self.held)
        safe = len(folded)
        for name, pattern in self.guard.rules:
            if not (match := pattern.search(folded, len(self.behind), partial=not last)):
                continue
            if match.partial:
                safe = min(safe, match.start())
            elif last or match.end() < len(folded):
                self.rule = name
                return ""
            else:  # `rm -rf /` may yet go on as `rm -rf /tmp/cache`.
                safe = len(self.behind)
        cut, unsafe = len(self.held), len(folded) - safe
        while unsafe > 0:
            cut -= 1
            unsafe -= len(plain(self.held[cut]))
        free, self.held = self.held[:cut], self.held[cut:]
        self.behind = (self.behind + plain(free))[-LOOKBEHIND:]
        self.released += free
        return free
