"""Reads the words after `for` and `[[`, and passes over the syntax that only a shell can run."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ailab.core.text.phrases import Phrase
from machine.policy.globs import is_pattern
from machine.policy.lexer import QUOTED, Operator, Word, needs_shell
from machine.policy.verdict import Refusal, would_work

Tokens = Iterator[Word | Operator]
_JOINERS = {"&&": "-a", "||": "-o", "(": "(", ")": ")"}


def literal(text: str) -> Word:
    return Word(text, QUOTED * len(text), source=text)


def _typed(token: Word | Operator) -> str:
    return token.bare if isinstance(token, Word) else token.text


def skip(tokens: Tokens, opener: str, closer: str) -> None:
    """Pass over all up to the closer of an opener that has just been read."""
    depth = 1
    for token in tokens:
        depth += {opener: 1, closer: -1}.get(_typed(token), 0)
        if not depth:
            return


def loop_words(tokens: Tokens) -> list[Word]:
    """After `for`: the variable, and the words that it takes."""
    words: list[Word] = []
    for token in tokens:
        if isinstance(token, Word):
            words.append(token)
        elif token.text == "(":
            skip(tokens, "(", ")")
            words.clear()
            break
        elif token.text in (";", "\n"):
            break
        else:
            raise Refusal(token.text, "cannot be among the words of `for`", "Quote it if it is text.")
    if len(words) < 2 or words[1].bare != "in" or not re.fullmatch(r"[A-Za-z_]\w*", words[0].bare, re.ASCII):
        fix = would_work("for x in a b; do echo $x; done")
        return [Word("for", problem=needs_shell("for", "a loop over no list of words", fix))]
    return [words[0], *words[2:]]


def as_test(tokens: Tokens) -> list[Word]:
    """After `[[`: the same condition as the words of `test`. None of them is split, or is a pattern."""
    words = [literal("test")]
    for token in tokens:
        if _typed(token) == "]]":
            return words
        compares = words[-1].text in ("=", "==", "!=")
        if isinstance(token, Operator) and token.text in _JOINERS:
            words.append(replace(literal(_JOINERS[token.text]), source=f"'{_JOINERS[token.text]}'"))
        elif isinstance(token, Word) and token.bare != "=~" and not (compares and _could_match(token)):
            references = tuple(replace(each, quoted=True) for each in token.references)
            words.append(replace(token, bare=QUOTED * len(token.text), references=references))
        elif token.text != "\n":
            fix = Phrase("Use `grep -q`, or compare with quoted text.")
            words.append(Word(problem=needs_shell(f"[[ {token.text} ]]", "a match or an ordering", fix)))
    raise Refusal("[[", "is never closed", Phrase("Add `{}`.", " ]]"))


def _could_match(word: Word) -> bool:
    return is_pattern(word) or not all(each.quoted for each in word.references)
