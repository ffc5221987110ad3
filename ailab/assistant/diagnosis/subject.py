"""The service that a diagnosis examines: where it lives, what watches it, and since when it may be ill."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlsplit

from django.conf import settings

from ailab.assistant.diagnosis.rules import Match
from ailab.core import nodes
from governance.queries import worker_for
from governance.repairs import catalogue, services
from incidents.models import Check, Ending, Incident
from incidents.models.states import State
from incidents.reports import tidy

_WITH_A_PORT = (Check.Kind.HTTP, Check.Kind.TCP, Check.Kind.MODEL)
# What made it fail may have been logged this long before its last good probe, or with no check, before the alert.
_SLACK, _UNWATCHED = timedelta(minutes=1), timedelta(minutes=10)
# A file is often edited a while before the restart that trips over it.
_EDITED_BEFORE = timedelta(minutes=30)
_MOST_CHANGES = 3


@dataclass(frozen=True)
class Subject:
    # Where commands run. Empty if no worker is on the service's machine.
    node: str
    service: str
    checks: list[Check]
    # Its log is read from `since`, and a file has changed recently if it did after `edited_since`. Both are by
    # its node's clock.
    since: datetime
    edited_since: datetime

    @classmethod
    def of(cls, incident: Incident) -> Self:
        places = sorted(services.services_of(incident), key=lambda place: place[1] != incident.service)
        node, service = next((each for each in places if not nodes.is_away(each[0])), ("", incident.service))
        firing = [check for check in Check.objects.filter(enabled=True) if check.signal in incident.firing]
        checks = list(dict.fromkeys([*firing, *(services.checks_of(node, service) if node else [])]))
        delays = [
            (check.failures + 1) * max(check.interval, settings.AILAB.tick) + check.timeout
            for check in firing
        ]
        since = incident.opened_at - (timedelta(seconds=max(delays)) + _SLACK if delays else _UNWATCHED)
        earlier = Incident.objects.filter(
            node=incident.node, service=incident.service, ending=Ending.RECOVERED
        )
        ended = earlier.filter(closed_at__lte=incident.opened_at).values_list("closed_at", flat=True).first()
        edited_since = since - _EDITED_BEFORE
        since, edited_since = (
            max(each, ended or each) + nodes.clock_lead(node) for each in (since, edited_since)
        )
        return cls(node, service, checks, since, edited_since)

    def targets(self, kind: str) -> list[str]:
        return [check.target for check in self.checks if check.kind == kind]

    @property
    def ports(self) -> set[int]:
        return {address[1] for check in self.checks if (address := _address_of(check))}

    @property
    def is_well(self) -> bool:
        return bool(self.checks) and all(check.current_state is State.UP for check in self.checks)

    @cached_property
    def changes(self) -> dict[str, dict[str, Any]]:
        """Its tracked paths that have changed since it last ran well, the latest first."""
        entries = catalogue.catalogue(self.node).repairs if self.node else []
        own = [entry for entry in entries if tidy(entry.repair.service) == self.service]
        changed = [change for entry in own for change in entry.suspects]
        changed.sort(key=lambda change: -change["changed_at"])
        return {change["file"]: change for change in changed[:_MOST_CHANGES]}

    def dependency(self, match: Match) -> Self | None:
        """The service that a match blames, if it can be told which."""
        if unit := match.values.get("unit"):
            return self._another(self.node, unit.removesuffix(".service"))
        if "port" in match.values:
            wanted = (match.values["host"].strip("[]").lower(), int(match.values["port"]))
            blamed = [check for check in Check.objects.filter(enabled=True) if self._reaches(wanted, check)]
        else:
            declared = filter(None, (check.depends_on for check in self.checks))
            blamed = [check for check in declared if check.current_state is not State.UP]
        for check in (each for each in blamed if tidy(each.service) != self.service):
            return self._another(worker_for(services.node_of(check) or "") or "", tidy(check.service), check)
        return None

    def _reaches(self, wanted: tuple[str, int], check: Check) -> bool:
        if (address := _address_of(check)) is None or address[1] != wanted[1]:
            return False
        if wanted[0] in nodes.LOOPBACK:
            return services.node_of(check) == self.node
        return wanted[0] in (address[0], tidy(check.service), tidy(check.node))

    def _another(self, node: str, service: str, *known: Check) -> Self:
        checks = list(dict.fromkeys([*known, *(services.checks_of(node, service) if node else [])]))
        lead = nodes.clock_lead(node) - nodes.clock_lead(self.node)
        return type(self)(node, service, checks, self.since + lead, self.edited_since + lead)


def _address_of(check: Check) -> tuple[str, int] | None:
    if check.kind not in _WITH_A_PORT or not check.has_valid_target():
        return None
    parts = urlsplit(f"//{check.target}" if check.kind == Check.Kind.TCP else check.target)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
