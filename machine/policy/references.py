"""How a word refers to a variable, and where an expansion that only a shell can do ends."""

import re
from dataclasses import dataclass

REFERENCE = re.compile(
    r"""\$(?P<plain>[A-Za-z_]\w*+(?!\\\n)|\?)
      | \$\{(?P<braced>[A-Za-z_]\w*|[1-9?])
          (?: (?P<fallback>:?-)(?:"(?P<quoted>[^"$`\\]*)"|(?P<default>[^{}"'$`\\~<>]*))
            | (?P<trim>\#\#?|%%?)(?P<pattern>[^{}"'$`\\~<>\[]*)
          )?\}""",
    re.ASCII | re.VERBOSE,
)
_BACKTICKS = re.compile(r"`(?:\\.|[^`\\])*`?", re.DOTALL)
_PIECE = re.compile(r"""\\.|'[^']*'|"(?>(?:\\.|[^"\\])*)"|[^(){}\[\]'"\\]+|.""", re.DOTALL)


@dataclass(frozen=True)
class Reference:
    """`$NAME` or `${NAME:-default}`, from `start` to `end` in its word's text."""

    start: int
    end: int
    name: str
    quoted: bool
    operator: str = ""
    argument: str = ""

    @classmethod
    def read(cls, match: re.Match[str], start: int, *, quoted: bool) -> "Reference":
        operator = match["fallback"] or match["trim"] or ""
        argument = match["quoted"] or match["default"] or match["pattern"] or ""
        if match["quoted"] is not None:
            operator += '"'
        return cls(
            start, start + len(match[0]), match["plain"] or match["braced"], quoted, operator, argument
        )


def end_of_expansion(line: str, start: int) -> int:
    """A good guess is enough: the line is refused, and is read on only to list its other problems."""
    if backticks := _BACKTICKS.match(line, start):
        return backticks.end()
    if line[start + 1] not in "({[":
        return start + 2
    depth = 0
    for piece in _PIECE.finditer(line, start + 1):
        if piece[0] in ("(", "{", "["):
            depth += 1
        elif piece[0] in (")", "}", "]"):
            depth -= 1
        if not depth:
            return piece.end()
    return len(line)
