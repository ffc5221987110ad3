"""Finds the blocks in a flat list of commands or stages, where a keyword is an item of its own.

The planner, the runner and the review page all go by this one reading.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeAlias, TypeVar

from ailab.core.text.phrases import Phrase
from machine.policy.plan import Link
from machine.policy.verdict import Refusal, would_work

DEEPEST = 10
# `sh` is a shell of its own, with no options set. `any` succeeds if one of its pipelines does.
OPENERS = ("if", "for", "while", "{", "(", "sh", "any")
CLOSERS = ("fi", "done", "}", ")")
# A plan's `for` has one `do` for each round.
_FOLLOWED_BY = {
    "if": ("then",),
    "then": ("fi", "elif", "else"),
    "elif": ("then",),
    "else": ("fi",),
    "for": ("do", "done"),
    "while": ("do",),
    "do": ("done", "do"),
    "{": ("}",),
    "any": ("}",),
    "(": (")",),
    "sh": (")",),
}


class _Item(Protocol):
    @property
    def keyword(self) -> str: ...

    @property
    def link(self) -> Link: ...


Item = TypeVar("Item", bound=_Item)


@dataclass
class Step(Generic[Item]):
    """A command, or a block. A block's parts are each of its keywords, with what follows that one."""

    item: Item
    position: int
    # As people count stages: from one, and without keywords.
    number: int
    parts: "list[tuple[Item, Body[Item]]]" = field(default_factory=list)


# Pipelines, each of them steps that run side by side.
Body: TypeAlias = list[list[Step[Item]]]


def nest(items: Sequence[Item]) -> Body[Item]:
    whole: Body[Item] = []
    around: list[Step[Item]] = []
    for position, (number, item) in enumerate(numbered(items)):
        if item.keyword and item.keyword not in OPENERS:
            _check_order(item.keyword, around[-1] if around else None)
            around[-1].parts.append((item, []))
            if item.keyword in CLOSERS:
                around.pop()
            continue
        body, step = around[-1].parts[-1][1] if around else whole, Step(item, position, number)
        if item.link is not Link.PIPE or not body:
            body.append([])
        body[-1].append(step)
        if item.keyword:
            step.parts.append((item, []))
            around.append(step)
        if len(around) > DEEPEST:
            raise Refusal(
                "", Phrase("nests more than {} blocks", DEEPEST), "Split it into several proposals."
            )
    if around:
        expected = _FOLLOWED_BY[around[-1].parts[-1][0].keyword][0]
        raise Refusal(
            around[-1].item.keyword,
            "is never closed",
            Phrase("Add `{}` after a `;` or a new line.", expected),
        )
    return whole


def _check_order(keyword: str, block: Step[Item] | None) -> None:
    if block is None:
        raise Refusal(keyword, "belongs to no block", "Remove it, or quote it if it is text.")
    last, body = block.parts[-1]
    if keyword not in _FOLLOWED_BY[last.keyword]:
        raise Refusal(
            keyword,
            Phrase("cannot follow `{}`", last.keyword),
            Phrase("Add `{}`.", _FOLLOWED_BY[last.keyword][0]),
        )
    if last.keyword == "for" and body:
        raise Refusal("for", "has a command before its `do`", would_work("for x in a b; do ls; done"))
    if last.keyword != "for" and not body:
        raise Refusal(last.keyword, "has no command after it", "Add one, such as `true`.")


def numbered(items: Sequence[Item]) -> Iterator[tuple[int, Item]]:
    """A keyword has the number of the stage after it."""
    number = 1
    for item in items:
        yield number, item
        if not item.keyword:
            number += 1


def outline(items: Sequence[Item]) -> Iterator[tuple[int, int, Item]]:
    """Each item with its depth and its number, for showing it."""
    depth = 0
    for number, item in numbered(items):
        is_inside = not item.keyword or item.keyword in OPENERS
        yield depth if is_inside else depth - 1, number, item
        if item.keyword in OPENERS:
            depth += 1
        elif item.keyword in CLOSERS:
            depth -= 1
