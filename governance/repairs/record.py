"""How each repair has done. Only AI-LAB's own checks can add to that."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.db.models import Count, Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from governance.models import Outcome, RepairRun


@dataclass(frozen=True)
class Record:
    fixed: int = 0
    tried: int = 0
    relapsed: int = 0

    def __str__(self) -> str:
        if not self.tried:
            return _("It has no record with this service yet.")
        fixed = ngettext(
            "It fixed this service %(fixed)d time of %(tried)d.",
            "It fixed this service %(fixed)d times of %(tried)d.",
            self.fixed,
        )
        relapsed = ngettext(
            "%(relapsed)d time it helped, but the service failed again within 15 minutes.",
            "%(relapsed)d times it helped, but the service failed again within 15 minutes.",
            self.relapsed,
        )
        return (f"{fixed} {relapsed}" if self.relapsed else fixed) % vars(self)

    @property
    def has_helped(self) -> bool:
        return bool(self.fixed or self.relapsed)

    @property
    def rank(self) -> tuple[int, float]:
        """What has worked comes first, then what held for a while, then the untried, and failures last."""
        return (0 if self.fixed else 1 if self.relapsed else 3 if self.tried else 2), -self.fixed / (
            self.tried + 1
        )


def verified(node: str, name: str) -> QuerySet[RepairRun]:
    return RepairRun.objects.filter(node=node, name=name).exclude(outcome__in=["", Outcome.UNVERIFIED])


def record_of(
    node: str, name: str, service: str | None = None, arguments: Mapping[str, str] | None = None
) -> Record:
    """For every service, for one, or for one with just these arguments."""
    runs = verified(node, name) if service is None else verified(node, name).filter(service=service)
    if arguments:
        runs = runs.filter(arguments=dict(sorted(arguments.items())))
    counts = {each.value: Count("pk", filter=Q(outcome=each)) for each in (Outcome.FIXED, Outcome.RELAPSED)}
    return Record(**runs.aggregate(tried=Count("pk"), **counts))


def count_outcomes() -> dict[str, int]:
    counted = dict(RepairRun.objects.order_by().values_list("outcome").annotate(count=Count("*")))
    return {each: counted.get(each, 0) for each in Outcome.values}
