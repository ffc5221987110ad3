"""Makes a log of any length short enough to mask and to judge line by line, and keeps what may be alarming in it."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

# Characters: of each end, and of a line from between them.
END, _LONGEST_LINE = 128 * 1024, 2000
_BLOCK, _MOST_BETWEEN = END // 4, 400
# Cruder than `alarm_of`, and a hundred times quicker.
_TROUBLE = re.compile(
    r"err(?:or|\b)|warn|fail|fall[oi]|fatal|panic|crit|emerg|severe|exception|denied|denegad|refused|rechazad|unable"
    r"|cannot|can't|could ?n[o']t|no s(?:uch|pace|e pu)|not (?:found|permitted)|invalid|corrupt|killed|out of memory"
    r"|timed out|segfault|abort|expired|exceeded|too many"
)
_DIGITS = re.compile(r"\d+")
_GAP = re.compile(r"ailab: lines left out: (\d[\d,]{0,14})")


def gap(lines: int) -> str:
    return f"ailab: lines left out: {lines:,}"


def lines_in(line: str) -> int:
    """How many lines of the log it stands for."""
    return int(found[1].replace(",", "")) if (found := _GAP.fullmatch(line)) else 1


def abridged(text: str) -> str:
    if len(text) <= 2 * END:
        return text
    (abridger := Abridger()).read(text)
    return str(abridger)


class Abridger:
    """Keeps whole lines only, or a secret in one would not be recognised."""

    def __init__(self) -> None:
        self._head, self._between, self._tail, self._unfinished = "", _Between(), deque[str](), ""

    def read(self, text: str) -> None:
        for start in range(0, len(text), _BLOCK):
            whole, newline, rest = text[start : start + _BLOCK].rpartition("\n")
            if newline:
                self._add(f"{self._unfinished}{whole}\n")
                self._unfinished = ""
            self._unfinished += rest
            if len(self._unfinished) > 2 * _BLOCK:
                self._unfinished = f"{self._unfinished[:_BLOCK]} …"

    def _add(self, lines: str) -> None:
        if len(self._head) < END:
            self._head += lines
            return
        self._tail.append(lines)
        while sum(map(len, self._tail)) - len(self._tail[0]) >= END:
            self._between.read(self._tail.popleft())

    def __str__(self) -> str:
        return "".join([self._head, *self._between.lines(), *self._tail, self._unfinished])


class _Between:
    """The first line of each kind that sounds like trouble."""

    def __init__(self) -> None:
        self.kept: dict[str, tuple[int, str]] = {}
        self.count = 0

    def read(self, block: str) -> None:
        if len(self.kept) < _MOST_BETWEEN and _TROUBLE.search(block.lower()):
            for number, line in enumerate(block.split("\n"), start=self.count):
                if len(line) < _LONGEST_LINE and _TROUBLE.search(said := line.lower()):
                    self.kept.setdefault(_DIGITS.sub("", said), (number, line))
        self.count += block.count("\n") + sum(lines_in(found[0]) - 1 for found in _GAP.finditer(block))

    def lines(self) -> Iterator[str]:
        shown = 0
        for number, line in islice(self.kept.values(), _MOST_BETWEEN):
            yield f"{gap(number - shown)}\n{line}\n" if number > shown else f"{line}\n"
            shown = number + 1
        if self.count > shown:
            yield f"{gap(self.count - shown)}\n"
