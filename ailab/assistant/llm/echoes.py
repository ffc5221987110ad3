"""A model server's error may quote the request. More people read errors than prompts, and they are kept longer."""

import re
from collections.abc import Iterator
from typing import Any

# What an error can be known by, in words that cannot be the user's secret.
_COMMON = re.compile(
    r"(?i)out of memory|cuda error|requires more system memory|no space left|model (?:is )?(?:not found|loading)"
    r"|not found|loading model|context (?:length|size|window)|too (?:long|large|many requests)|rate limit|overloaded"
    r"|unauthorized|invalid api key|runner (?:process )?has (?:terminated|unexpectedly stopped)|not supported"
)
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])")
# Letters in a row that an error does not share with a prompt by chance, and the same for a whole message.
_TELLING, _SHORTEST = 12, 6


def without_quotations(error: str) -> str:
    known = ", ".join(dict.fromkeys(found.lower() for found in _COMMON.findall(error)))
    return f"{known or 'an error'} (the rest is left out, since it may quote the prompt)"


def quotes(error: str, messages: Any) -> bool:
    """However it was escaped or cut. Words that any such error has do not count."""
    sent, said = [_letters(text) for text in _texts_in(messages)], _letters(_COMMON.sub(" ", error))
    whole = " ".join(sent)
    is_short_and_whole = any(_SHORTEST <= len(text) < _TELLING and text in said for text in sent)
    return is_short_and_whole or any(
        said[at : at + _TELLING] in whole for at in range(len(said) - _TELLING + 1)
    )


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _ESCAPE.sub("", text).lower())


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in([each for name, each in value.items() if name not in ("role", "type")])
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each)
