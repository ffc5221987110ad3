"""Keeps text that reaches a model from forging the markers around facts and memories."""

import re

# What a model would still read as the marker: any case, any spacing, invisible characters between letters.
GAP = r"[\W_]{0,3}"


def loosely(word: str) -> str:
    return GAP.join(f"[{letter}{chr(ord(letter) + 0xFEE0)}]" for letter in word)


FORGED = re.compile(
    rf"(?:[\[［【][\s/]{{0,4}})?(?:{loosely('semanticrecall')}|{loosely('hardfacts')})"
    rf"{GAP}(?:{loosely('begin')}|{loosely('end')})(?![a-z])(?:\s{{0,3}}[\]］】])?",
    re.IGNORECASE,
)
TEMPLATE_TOKEN = re.compile(
    r"<\|[a-z_]{2,30}\|>|<(?:start|end)_of_turn>|\[/?INST\]|</?ailab_\w{1,20}>", re.IGNORECASE
)
REMOVED = "(marker removed)"


def remove_markers(text: str) -> str:
    return FORGED.sub(REMOVED, text)


def neutralise(text: str) -> str:
    """For stored text, which must not be able to end its block or its message either."""
    return TEMPLATE_TOKEN.sub(REMOVED, remove_markers(text))
