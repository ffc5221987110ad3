"""English text that keeps the facts it was made from, so that a page can say it again in another language.

The API, the audit trail and agents get the English. The helper loads this, so it uses the standard library alone.
"""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Self

# Stored or sent, the facts of `detail` stand beside it, as `detail_facts`.
FACTS = "_facts"


class Phrase(str):
    """`code` is a gettext message. Each `{}` in it stands for the next argument, which may be a phrase too."""

    code: str
    arguments: tuple[str, ...]

    def __new__(cls, code: str, *arguments: object) -> Self:
        if isinstance(code, cls):
            return code
        texts = tuple(
            map(str, arguments[: code.count("{}")])
        )  # So its facts hold nothing that its text lacks.
        phrase = super().__new__(cls, _fill(code, texts))
        phrase.code, phrase.arguments = code, texts
        return phrase

    def __str__(self) -> Self:
        """So `str(error)` is the very phrase that was raised."""
        return self

    def __getnewargs__(self) -> Any:
        return self.code, *self.arguments


def _fill(message: str, arguments: Iterable[str]) -> str:
    remaining = iter(arguments)
    return re.sub(r"\{\}", lambda blank: next(remaining, blank[0]), message)


def joined(*parts: object, by: str = " ") -> Phrase:
    """Without the empty ones."""
    kept = list(filter(None, parts))
    return Phrase(by.join(["{}"] * len(kept)), *kept)


def translate(text: str, gettext: Callable[[str], str]) -> str:
    """Any other text is a person's, a program's or an earlier release's, and stays as it is."""
    if not isinstance(text, Phrase) or not text:
        return text
    return _fill(gettext(text.code), (translate(each, gettext) for each in text.arguments))


def keeps_facts(clean: Callable[[str], str]) -> Callable[[str], str]:
    """A phrase that cleaning changes becomes plain text, since its arguments hold what was taken out."""
    return wraps(clean)(lambda text: text if (cleaned := clean(text)) == text else cleaned)


def facts_of(text: object) -> list[Any] | None:
    """The code, and then the arguments."""
    if isinstance(text, Phrase):
        return [text.code, *(facts_of(each) or each for each in text.arguments)]
    return None


def from_facts(facts: object) -> str:
    match facts:
        case [str(code), *arguments]:
            return Phrase(code, *map(from_facts, arguments))
    return str(facts)


def as_phrase(text: Any, facts: object) -> Any:
    """Facts that give other words are stale, or a node's lie, and are ignored."""
    return phrase if facts and (phrase := from_facts(facts)) == text else text


def with_facts(value: Any) -> Any:
    """A value for JSON, with the facts beside each key that holds a phrase."""
    if isinstance(value, dict):
        facts = {key + FACTS: facts_of(each) for key, each in value.items() if isinstance(each, Phrase)}
        return {key: with_facts(each) for key, each in value.items()} | facts
    return [*map(with_facts, value)] if isinstance(value, list | tuple) else value


def with_phrases(value: Any) -> Any:
    """Undoes `with_facts`."""
    if isinstance(value, dict):
        own = (key for key in value if not (key.endswith(FACTS) and key.removesuffix(FACTS) in value))
        return {key: as_phrase(with_phrases(value[key]), value.get(key + FACTS)) for key in own}
    return [*map(with_phrases, value)] if isinstance(value, list) else value
