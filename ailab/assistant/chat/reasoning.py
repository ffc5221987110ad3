"""Guards a reply that may open with its model's reasoning, between <think> and </think>."""

import io
import re

from ailab.assistant.content.guards import Gate, Guard

_TAGS = [f"<{slash}{name}>" for name in ("think", "thinking") for slash in ("", "/")]
_TAG = re.compile(f"({'|'.join(_TAGS)})")


def opens_reasoning(reply: str) -> bool:
    """Some templates write the opening tag themselves. That shows only in a whole reply."""
    first = _TAG.search(reply)
    return first is not None and first[0].startswith("</")


class ReplyGate:
    """Like `Gate`, but a tag is sent whole, and reasoning may name what the answer may not.

    Reasoning that matches is held until its closing tag, because without one it is the answer. With `hold_all`,
    which is for readers who must not see a match at all, it is left out.
    """

    def __init__(self, guard: Guard, *, hold_all: bool = False, reasoning: bool = False) -> None:
        self._guard, self._hold_all = guard, hold_all
        self._gate = Gate(guard, hold_all=hold_all)
        self._free = io.StringIO()
        self._half_tag = ""
        self._is_reasoning, self._answer_has_begun = reasoning, False
        self.rule = ""
        self.has_released = False

    @property
    def holding(self) -> int:
        return self._gate.holding + len(self._half_tag) + self._free.tell()

    def feed(self, text: str, *, last: bool = False) -> str:
        *parts, rest = _TAG.split(self._half_tag + text)
        for before, tag in zip(parts[::2], parts[1::2], strict=True):
            self._cross(before, tag)
        start = rest.rfind("<")
        is_half = not last and start >= 0 and any(tag.startswith(rest[start:]) for tag in _TAGS)
        rest, self._half_tag = (rest[:start], rest[start:]) if is_half else (rest, "")
        self._pass(rest, last=last)
        if last or not self._is_reasoning:
            self.rule = self._gate.rule
        if self.rule or (self._hold_all and not last):
            return ""
        free, self._free = self._free.getvalue(), io.StringIO()
        if free:
            self.has_released = True
        return free

    def _pass(self, text: str, *, last: bool) -> None:
        if text.strip() and not self._is_reasoning:
            self._answer_has_begun = True
        self._free.write(self._gate.feed(text, last=last))

    def _cross(self, before: str, tag: str) -> None:
        """Each stretch between tags has a gate of its own."""
        self._pass(before, last=True)
        is_closing = tag.startswith("</")
        if self._gate.rule and not (self._is_reasoning and is_closing):
            self._pass(tag, last=True)  # The match stands, so the tag is held with it.
            return
        matched_reasoning = "" if self._hold_all else self._gate.held
        self._free.write(matched_reasoning + tag)
        self._gate = Gate(self._guard, hold_all=self._hold_all)
        self._is_reasoning = not (is_closing or self._answer_has_begun)
