"""Text from agents and commands, made safe to store and to show."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator

from ailab.core.text.phrases import keeps_facts

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Letters, marks and symbols by their category, but drawn as nothing.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
ACCENT = re.compile("[\u0300-\u036f]")
LONG = 8192
NOT_PLAIN = re.compile(r"([^\t\n -~])")


def is_long(text: str) -> bool:
    """Whether work on it could keep other threads waiting. `regex` lets them run, if it is told to."""
    return len(text) > LONG


@keeps_facts
def storable(text: str) -> str:
    """Replace what PostgreSQL, or UTF-8 itself, cannot hold."""
    return UNSTORABLE.sub(lambda match: "␀" if match[0] == "\x00" else "\ufffd", text)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_hidden(character: str) -> bool:
    return unicodedata.category(character)[0] in "CZ" or bool(BLANK.match(character))


def reveal(text: str) -> Iterator[tuple[str, bool]]:
    """Split text into pieces, each with whether it is the name of a hidden character."""
    for position, piece in enumerate(NOT_PLAIN.split(text)):
        if position % 2 and is_hidden(piece):
            yield f"<U+{ord(piece):04X}>", True
        elif piece:
            yield piece, False


@keeps_facts
def visible(text: str) -> str:
    """Spell out control and invisible characters, so that they cannot mislead or drive a terminal."""
    return "".join(piece for piece, _ in reveal(text))


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


@keeps_facts
def one_line(text: str) -> str:
    """Without line breaks of any kind, and without invisible characters."""
    return "".join(piece for piece, hidden in reveal(" ".join(text.split())) if not hidden)


def fold(text: str) -> str:
    """Without case or accents."""
    return text.lower() if text.isascii() else ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
