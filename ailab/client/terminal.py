"""Prints what agents and commands wrote, without letting it drive the terminal."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from ailab.core.text.cleaning import visible

CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def say(text: str, stream: TextIO | None = None) -> None:
    print(visible(text), file=stream or sys.stdout)


def relay(text: str, stream: TextIO) -> None:
    """A pipe gets the text as it is, but for escape sequences: a pipe often ends in a terminal too."""
    stream.write(
        visible(text.replace("\r\n", "\n"))
        if stream.isatty()
        else CONTROL.sub(lambda match: visible(match[0]), text)
    )
    stream.flush()


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def when(timestamp: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp)) if timestamp else ""


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """Only the last column is of any length. It is never cut, and a line break in it cannot fake a row."""
    cells = [[visible(str(cell)).replace("\n", "⏎").replace("\t", " ") for cell in row] for row in rows]
    if not cells:
        print(empty)
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    for row in (headings, *cells):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
