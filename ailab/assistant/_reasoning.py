"""Guards a reply that may open with its model's reasoning, between <think> and </think>."""

import re

from ailab.assistant.guards import Gate, Guard

_TAGS = [f"<{slash}{name}>" for name in ("think", "thinking") for slash in ("", "/")]
_TAG = re.compile(f"({'|'.join(_TAGS)})")


class ReplyGate:
    """Like `Gate`, but a tag is sent whole, and reasoning may name what the answer may not.

    Reasoning that matches is held until its closing tag, because without one it is the answer. With `hold_all`,
    which is for readers who must not see a match at all, it is left out.
    """

    def __init__(self, guard: Guard, *, hold_all: bool = False) -> None:
        self._guard, self._hold_all = guard, hold_all
        self._gate = Gate(guard, hold_all=hold_all)
        self._free: list[str] = []
        self._half_tag = ""
        self._is_reasoning = self._has_text = False
        self.rule = ""
        self.has_released = False

    @property
    def holding(self) -> int:
        return self._gate.holding + len(self._half_tag) + sum(map(len, self._free))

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
        free, self._free = "".join(self._free), []
        self.has_released |= bool(free)
        return free

    def _pass(self, text: str, *, last: bool) -> None:
        self._has_text |= bool(text.strip())
        if free := self._gate.feed(text, last=last):
            self._free.append(free)

    def _cross(self, before: str, tag: str) -> None:
        self._pass(before, last=True)
        closes = self._is_reasoning and tag.startswith("</")
        if self._gate.rule and not closes:
            self._pass(tag, last=True)
            return
        self._free += [tag] if self._hold_all else [self._gate.held, tag]
        self._gate = Gate(self._guard, hold_all=self._hold_all)
        if closes:
            self._is_reasoning = False
        elif not self._has_text and not tag.startswith("</"):
            self._is_reasoning = True
        self._has_text = True
