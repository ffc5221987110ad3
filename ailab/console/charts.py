"""Bar charts as SVG geometry, in a box 100 high. Pages need no script to draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from incidents.models import Severity


@dataclass(frozen=True)
class Bar:
    label: str
    total: int
    # Severity, top and height of each part, from the bottom up.
    parts: list[tuple[str, float, float]]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    highest: int

    @property
    def scale(self) -> list[int]:
        """The counts at the top, the middle and the foot."""
        return [top := _top(self.highest), top // 2, 0]

    @property
    def ticks(self) -> list[str]:
        return [self.bars[position].label for position in (0, len(self.bars) // 2, -1)]


def _top(highest: int) -> int:
    """Even, so that the middle line is a whole number too."""
    return max(highest + highest % 2, 2)


def stacked(columns: Sequence[tuple[str, Mapping[str, int]]]) -> Chart:
    totals = [sum(counts.get(severity, 0) for severity in Severity.values) for _, counts in columns]
    highest, bars = max(totals, default=0), []
    for (label, counts), total in zip(columns, totals, strict=True):
        top, parts = 100.0, []
        for severity in reversed(Severity.values):
            if count := counts.get(severity):
                top -= (height := 100 * count / _top(highest))
                parts.append((severity, round(top, 2), round(height, 2)))
        bars.append(Bar(label, total, parts))
    return Chart(bars, highest)
