import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from ailab.core.errors import NotFound
from ailab.core.nodes import LOCAL
from ailab.core.times import age
from incidents.memories import symptom
from incidents.models import Check, Incident, Tick
from incidents.models.checks import LONGEST_TIMEOUT
from incidents.watchdog.states import State
from memory.queries import search
from memory.values import Collection

# Two incidents share so much wording that the usual floor would make them all alike.
ALIKE = 0.85


def incident_by_id(incident_id: object) -> Incident:
    text = str(incident_id)
    if text.isdecimal() and len(text) < 18 and (incident := Incident.objects.filter(pk=int(text)).first()):
        return incident
    raise NotFound(f"There is no incident {text[:50]!r}. GET /api/incidents lists them.")


def open_incidents() -> QuerySet[Incident]:
    return Incident.objects.filter(closed_at=None)


@dataclass(frozen=True)
class Watchdog:
    details: list[Check]
    timestamp: datetime | None

    @property
    def stale(self) -> bool:
        allowance = timedelta(seconds=3 * settings.AILAB.tick + LONGEST_TIMEOUT)
        return self.timestamp is None or timezone.now() - self.timestamp > allowance

    @property
    def states(self) -> dict[str, State]:
        stale = self.stale
        return {check.name: State.UNKNOWN if stale else check.current_state for check in self.details}

    @property
    def checks(self) -> dict[str, bool]:
        return {name: state is State.UP for name, state in self.states.items()}

    @property
    def status(self) -> str:
        if State.DOWN in self.states.values():
            return "critical"
        return "good" if all(self.checks.values()) and not self.stale else "degraded"

    @property
    def message(self) -> str:
        if not self.stale:
            return ""
        last = (
            f"last finished {age(timezone.now() - self.timestamp)}" if self.timestamp else "has not run yet"
        )
        return f"The data is stale: the watchdog {last}. It needs beat and a worker, which `ailab up` starts."


def watchdog() -> Watchdog:
    finished = Tick.objects.filter(node=LOCAL).values_list("finished_at", flat=True).first()
    return Watchdog(list(Check.objects.filter(enabled=True)), finished)


def similar_incidents(incident: Incident, most: int = 4) -> list[Incident]:
    """Earlier ones of the same service, then ones that read alike. Those that say what fixed them come first."""
    earlier = Incident.objects.filter(opened_at__lt=incident.opened_at).exclude(pk=incident.pk)
    same = earlier.filter(node=incident.node, service=incident.service).order_by("-opened_at")[:50]
    hits = search(f"{symptom(incident)} {incident.message}", [Collection.INCIDENTS], 8).hits
    ids = [
        int(found[1])
        for hit in hits
        if hit.score >= ALIKE and (found := re.fullmatch(r"incident:(\d{1,15})", hit.key))
    ]
    alike = earlier.in_bulk(ids)
    ranked = dict.fromkeys([*same, *(alike[pk] for pk in ids if pk in alike)])
    return sorted(ranked, key=lambda past: not past.fix)[:most]
