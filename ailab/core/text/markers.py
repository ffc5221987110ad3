"""Keeps text that reaches a model from forging the markers around facts and memories."""

from collections.abc import Iterable
from functools import lru_cache

import regex

from ailab.core.text.cleaning import fold, is_long

# What a model would still read as the marker: any case, accents or spacing, and invisible characters.
GAP = r"[\W_]{0,40}+"
# Accented and full-width letters, each with its plain form.
VARIANTS = {
    chr(code): fold(chr(code))
    for code in (*range(0xC0, 0x250), *range(0x1E00, 0x1F00), *range(0xFF10, 0xFF5B))
}


def loosely(word: str) -> str:
    def forms(letter: str) -> str:
        return letter + "".join(variant for variant, plain in VARIANTS.items() if plain == letter)

    return GAP.join(f"[{forms(letter)}]" for letter in fold(word) if letter.isalnum()) or regex.escape(word)


@lru_cache(maxsize=64)
def tag_pattern(names: tuple[str, ...]) -> regex.Pattern[str]:
    either = "|".join(map(loosely, names))
    return regex.compile(rf"<([^\w<>]{{0,40}}+(?:{either})(?![\w-])[^<>]{{0,200}}+)>", regex.IGNORECASE)


FORGED = regex.compile(
    rf"(?:[\[［【][\s/]{{0,4}})?(?:{loosely('semanticrecall')}|{loosely('hardfacts')})"
    rf"{GAP}(?:{loosely('begin')}|{loosely('end')})(?![a-z])(?:\s{{0,3}}[\]］】])?",
    regex.IGNORECASE,
)
TEMPLATE_TOKEN = regex.compile(
    r"<\|[a-z_]{2,30}\|>|<(?:start|end)_of_turn>|\[/?INST\]|<[\s/]{0,8}ailab_\w[^<>]{0,200}>",
    regex.IGNORECASE,
)
REMOVED = "(marker removed)"


def remove_markers(text: str) -> str:
    return FORGED.sub(REMOVED, text, concurrent=is_long(text))


def remove_tags(text: str, names: Iterable[str]) -> str:
    """`<name>` becomes `(name)`."""
    return tag_pattern(tuple(names)).sub(r"(\1)", text, concurrent=is_long(text))


def neutralise(text: str) -> str:
    """For stored text, which must not be able to end its block or its message either."""
    return TEMPLATE_TOKEN.sub(REMOVED, remove_markers(text))
