"""Everything that changes an incident. Each change also brings its memory up to date."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar, cast

from django.dispatch import Signal
from django.utils import timezone

from ailab.core import audit
from ailab.core.database import giving_way, serialized
from ailab.core.errors import Conflict
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.redaction import redact
from ailab.core.roles import require, require_unless_system
from ailab.core.text import digest
from incidents import episodes, outages
from incidents.memories import remember_incidents
from incidents.models import Check, Ending, Event, Incident
from incidents.models.episodes import SLOT
from incidents.reports import Aliases, Report
from incidents.watchdog.states import State

Value = TypeVar("Value")

LOCK = "incidents"
# Reports in one transaction. An approval may have to wait for it.
CHUNK = 20

# Sent in the transaction, with `incident` and `event`, for what happens now and never for imports.
# `failed` also has `once`, which calls a function only once for a whole batch of reports.
failed = Signal()
recovered = Signal()


def report(
    reports: Iterable[Report], *, actor: User | str | None = None, imported: bool = False
) -> list[Incident]:
    """Record events, as a user or as `SYSTEM`, and return the incidents that they changed."""
    require_unless_system(actor, Permission.REPORT)
    waiting = iter(reports)
    affected: dict[int, Incident] = {}
    while chunk := list(islice(waiting, CHUNK)):
        with giving_way():
            affected |= record(chunk, imported=imported)
    return list(affected.values())


@serialized(LOCK)
def record(reports: list[Report], *, imported: bool) -> dict[int, Incident]:
    aliases = Aliases()
    silenced = set() if imported else aliases.silenced(timezone.now())
    names = [name for each in reports for name in (each.fingerprint, each.ended_by) if name]
    delivered = Event.objects.filter(fingerprint__in=names)
    seen = set(delivered.values_list("fingerprint", flat=True))
    affected, batch = {}, _Batch()
    for each in map(aliases.apply, reports):
        if each.fingerprint in seen or each.ended_by in seen:
            continue
        # A monitor reports an end minutes after it, when the window may be over.
        if not each.is_recovery and (
            each.node in silenced or (each.until and each.node in aliases.silenced(each.until))
        ):
            continue
        seen.add(each.fingerprint or None)
        if incident := apply(each, imported=imported, batch=batch):
            affected[incident.pk] = incident
    remember_incidents(affected.values())
    return affected


class _Batch:
    """What the reports of one transaction would otherwise each read for themselves."""

    def __init__(self) -> None:
        self._known: dict[Callable[[], Any], Any] = {}

    def once(self, read: Callable[[], Value]) -> Value:
        if read not in self._known:
            self._known[read] = read()
        return cast(Value, self._known[read])


def apply(each: Report, *, imported: bool, batch: _Batch | None = None) -> Incident | None:
    batch, now = batch or _Batch(), timezone.now()
    moment = min(each.timestamp or now, now)  # A sender's clock may be ahead.
    if each.is_recovery:
        incident = episodes.recover(each, moment)
    else:
        firing = batch.once(episodes.firing_signals) if each.signal else set()
        incident = episodes.fail(each, moment, imported=imported, may_be_firing=each.signal in firing)
        firing.update(incident.firing)
    if incident:
        incident.count += 1
        incident.save()
        outages.follow(incident, each, moment)
    event = Event.objects.create(
        incident=incident,
        event_type=each.event_type,
        severity=each.severity,
        node=each.node,
        service=each.service,
        message=each.message,
        source=each.source,
        timestamp=moment,
        slot=int(moment.timestamp() // SLOT),
        fingerprint=each.fingerprint or None,
    )
    if incident and not imported:
        if not each.is_recovery and not incident.closed_at:
            failed.send(None, incident=incident, event=event, once=batch.once)
        elif each.is_recovery and incident.ending == Ending.RECOVERED:
            recovered.send(None, incident=incident, event=event)
    return incident


@audit.audited()
@serialized(LOCK)
def resolve(incident: Incident, *, actor: User, note: str = "") -> Incident:
    require(actor, Permission.RESOLVE)
    incident.refresh_from_db()
    if incident.closed_at:
        raise Conflict("This incident has ended already. Its note can still be written.", code="wrong_status")
    episodes.close(incident, Ending.RESOLVED, timezone.now())
    incident.save()
    audit.audit(audit.Event.INCIDENT_RESOLVED, actor=actor, incident=incident.pk)
    if note.strip():
        return write_note(incident, actor=actor, note=note)
    remember_incidents([incident])
    return incident


@audit.audited()
@serialized(LOCK)
def write_note(incident: Incident, *, actor: User, note: str) -> Incident:
    """Say what fixed it, at any time. An empty note removes the one before."""
    require(actor, Permission.RESOLVE)
    incident.refresh_from_db()
    incident.note = redact(note.strip())
    incident.noted_by, incident.noted_at = (actor.username, timezone.now()) if incident.note else ("", None)
    incident.save()
    audit.audit(
        audit.Event.INCIDENT_NOTED, actor=actor, incident=incident.pk, note_sha256=digest(incident.note)
    )
    remember_incidents([incident])
    return incident


@serialized(LOCK)
def link_commands(incident_id: int, summaries: Mapping[str, str]) -> None:
    """By proposal. An empty summary unlinks one."""
    incident = Incident.objects.get(pk=incident_id)
    incident.commands = {key: text for key, text in (incident.commands | summaries).items() if text}
    incident.save(update_fields=["commands"])
    remember_incidents([incident])


def close_quiet() -> None:
    """Close what no recovery will ever close, once it has been quiet for long enough."""
    quiet = Incident.objects.filter(
        closed_at=None, last_event_at__lt=timezone.now() - episodes.quiet_period()
    )
    if not quiet.exists():
        return
    with serialized(LOCK):
        watched = {check.signal for check in Check.objects.filter(enabled=True).only("pk")}
        paused = {check.signal: check.pk for check in Check.objects.filter(enabled=False).only("pk")}
        for incident in quiet:
            if all(signal.startswith("check:") and signal not in watched for signal in incident.firing):
                episodes.close(incident, Ending.QUIET, incident.last_event_at)
                incident.save()
                # Only a change of state is reported, so a check that is enabled again must start afresh.
                ended = [paused[signal] for signal in incident.firing if signal in paused]
                Check.objects.filter(pk__in=ended).update(state=State.UNKNOWN, history="")
                remember_incidents([incident])
