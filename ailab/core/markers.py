"""Keeps text that reaches a model from forging the markers around facts and memories."""

import re

# What a model would still read as the marker: any case, any spacing, invisible characters between letters.
GAP = r"[\W_]{0,3}"


def loosely(word: str) -> str:
    return GAP.join(f"[{letter}{chr(ord(letter) + 0xFEE0)}]" for letter in word)


FORGED = re.compile(
    rf"(?:[\[［【][\s/]{{0,4}})?(?:{loosely('semanticrecall')}|{loosely('hardfacts')})"
    rf"{GAP}(?:{loosely('begin')}|{loosely('end')})(?![a-z])(?:\s{{0,3}}[\]］】])?"
    r"|<\|[a-z_]{2,30}\|>|<(?:start|end)_of_turn>|\[/?INST\]",
    re.IGNORECASE,
)


def neutralise(text: str) -> str:
    return FORGED.sub("(marker removed)", text)
