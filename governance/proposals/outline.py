"""A plan as the review page shows it: one short row a stage, which says nothing twice."""

from dataclasses import dataclass
from pathlib import PurePath

from django.utils.translation import gettext as _

from machine.policy.blocks import CLOSERS, outline
from machine.policy.plan import Plan, Stage

# From here on, the page sums a plan up first.
_LONG = 8
# A phone has no room for more.
_DEEPEST_INDENT = 4


@dataclass(frozen=True)
class Row:
    stage: Stage
    depth: int
    number: int
    # Whether its directory differs from the one last shown.
    moved: bool

    @property
    def reads(self) -> list[str]:
        """Those that its own words do not spell out, such as where a link leads."""
        return [path for path in self.stage.reads if path not in self.stage.argv]

    @property
    def label(self) -> str:
        labels = {
            "if": _("If"),
            "then": _("Then"),
            "elif": _("Or else, if"),
            "else": _("Otherwise"),
            "for": _("A loop"),
            "do": _("With"),
            "any": _("In each file"),
        }
        return _("End") if self.stage.keyword in CLOSERS else labels.get(self.stage.keyword, _("A group"))


class Outline:
    def __init__(self, plan: Plan) -> None:
        self.rows: list[Row] = []
        shown = None
        for depth, number, stage in outline(plan.stages):
            moved = bool(stage.program) and not stage.host_read and stage.directory != shown
            shown = stage.directory if moved else shown
            self.rows.append(Row(stage, min(depth, _DEEPEST_INDENT), number, moved))
        self.count = sum(not stage.keyword for stage in plan.stages)
        self.is_long = self.count >= _LONG
        self.programs = sorted({PurePath(stage.program).name for stage in plan.stages if stage.program})
        self.uses_helper = any(stage.host_read for stage in plan.stages)
