"""An incident as a memory. The fix comes first, because a long memory is shortened from its end."""

from collections.abc import Iterable
from datetime import UTC, datetime

from ailab.core.audit import SYSTEM
from ailab.core.text import shorten
from ailab.core.times import span
from incidents.models import Incident
from incidents.reports import EventType
from memory.actions import remember
from memory.values import Collection, Item

MOST_COMMANDS = 5
SYMPTOMS: dict[str, str] = {
    EventType.SERVICE_DOWN: "was down and not responding",
    EventType.DEGRADED: "was slow or partly failing",
    EventType.NODE_FAILURE: "was down and not responding",
    EventType.NODE_OFFLINE: "was offline",
    EventType.ROUTING_ERROR: "failed to answer requests",
    EventType.FAILOVER: "took requests in a failover",
    EventType.HIGH_LATENCY: "answered slowly, with high latency",
    EventType.CONTEXT_OVERFLOW: "overflowed its context window",
}
_NOT_FIXED = {
    "still_failing": "did not help",
    "undone": "did not help, and was undone",
    "relapsed": "helped only for some minutes",
    "unverified": "ran, and no check could tell whether it helped",
}


def symptom(incident: Incident) -> str:
    subject = " on ".join(filter(None, [incident.service, incident.node])) or "The lab"
    return f"{subject} {SYMPTOMS.get(incident.event_type) or 'reported ' + incident.event_type.replace('_', ' ')}."


def item_of(incident: Incident) -> Item:
    commands = list(incident.commands.values())[-MOST_COMMANDS:]
    fixed_by, note = incident.fixed_by, incident.note.rstrip(".")
    repair = (
        "The repair “{title}” (`{command}`), verified by the check".format(**fixed_by) if fixed_by else ""
    )
    tried = [
        f"The repair “{each['title']}” {_NOT_FIXED[each['outcome']]}."
        for each in incident.repairs.values()
        if each["outcome"] in _NOT_FIXED
    ]
    parts = [
        symptom(incident),
        (note or repair) and f"What fixed it: {'. '.join(filter(None, [note, repair]))}.",
        *list(dict.fromkeys(tried))[-MOST_COMMANDS:],
        incident.message and f"Reported: {shorten(incident.message, 1000).rstrip('.')}.",
        commands and f"Approved commands: {'; '.join(commands)}.",
        incident.closed_at and incident.duration and f"It lasted {span(incident.duration)}.",
    ]
    copied = ("event_type", "severity", "node", "service", "message", "source", "status", "note")
    payload = {name: getattr(incident, name) for name in copied}
    payload |= {"incident": incident.pk, "commands": commands, "timestamp": incident.opened_at.timestamp()}
    if incident.repairs:
        payload["repairs"] = list(incident.repairs.values())[-MOST_COMMANDS:]
    fixed_at = datetime.fromtimestamp(fixed_by["timestamp"], UTC) if fixed_by else None
    return Item(
        f"incident:{incident.pk}",
        " ".join(str(part) for part in parts if part),
        payload,
        incident.opened_at,
        same_as=f"{incident.event_type} {incident.message}",
        noted_at=max(filter(None, [incident.noted_at, fixed_at]), default=None),
        cue=f"{symptom(incident)} {shorten(incident.message, 200)}"
        if note or commands or incident.repairs
        else "",
    )


def remember_incidents(incidents: Iterable[Incident]) -> None:
    if items := [item_of(incident) for incident in incidents]:
        remember(Collection.INCIDENTS, items, actor=SYSTEM)
