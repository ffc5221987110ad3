"""Which incident an event belongs to, and what it does to it. Events may come late and out of order."""

from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from incidents.models import Ending, Incident, Severity
from incidents.reports import LASTING, OUTAGES, EventType, Report


def quiet_period() -> timedelta:
    return timedelta(seconds=settings.AILAB.quiet_period)


def fail(report: Report, moment: datetime, *, imported: bool) -> Incident:
    same = Incident.objects.filter(node=report.node, service=report.service)
    before = same.filter(opened_at__lte=moment).first()
    after = same.filter(opened_at__gt=moment).last()
    lasts = report.event_type in LASTING and not imported
    is_live = lasts or (not imported and timezone.now() - moment < quiet_period())
    superseded = bool(after and report.until and report.until < after.opened_at)
    still_firing = lasts and bool(report.signal) and not superseded
    if still_firing and (own := fired_by(report.signal, moment)):
        incident = own
    elif after and still_firing and (current := same.filter(closed_at=None).first()):
        incident = current
    elif before and takes(before, moment) and not (before.imported and is_live):
        incident = before
    elif after and not superseded and after.opened_at - moment <= quiet_period():
        incident = after
    else:
        incident = Incident(node=report.node, service=report.service, opened_at=moment, last_event_at=moment)
        incident.imported = imported
        if after or not is_live:
            close(incident, Ending.QUIET, moment)
        elif before and not before.closed_at:
            close(before, Ending.QUIET, before.last_event_at)
            before.save()
    if incident.closed_at and still_firing and not same.filter(closed_at=None).exists():
        incident.closed_at, incident.ending, incident.firing = None, "", []
    if lasts and report.signal not in incident.firing:
        incident.firing.append(report.signal)
    absorb(incident, report, moment)
    return incident


def fired_by(signal: str, moment: datetime) -> Incident | None:
    """The signal's open incident, even if an alias or a check has been renamed since it fired."""
    likely = Incident.objects.filter(closed_at=None, opened_at__lte=moment, firing__icontains=signal)
    return next((each for each in likely if signal in each.firing), None) if signal else None


def has_recurred(incident: Incident, signal: str, moment: datetime) -> bool:
    later = incident.events.filter(timestamp__gt=moment, fingerprint__startswith=f"{signal}:")
    return bool(signal) and later.exclude(event_type=EventType.RECOVERED).exists()


def takes(incident: Incident, moment: datetime) -> bool:
    if incident.closed_at and incident.ending != Ending.QUIET:
        return moment < incident.closed_at
    awaits_recovery = incident.firing and not incident.closed_at
    return bool(awaits_recovery) or moment - incident.last_event_at <= quiet_period()


def absorb(incident: Incident, report: Report, moment: datetime) -> None:
    if not incident.count or weight(report.severity, report.event_type) > weight(
        incident.severity, incident.event_type
    ):
        incident.event_type, incident.severity = report.event_type, report.severity
        incident.message, incident.source = report.message, report.source
    if report.event_type in OUTAGES:
        incident.down_at, incident.up_at = min(incident.down_at or moment, moment), None
    elif incident.down_at and report.signal.startswith("check:") and incident.firing == [report.signal]:
        incident.up_at = incident.up_at or moment
    incident.opened_at = min(incident.opened_at, moment)
    incident.last_event_at = max(incident.last_event_at, moment)
    if incident.ending == Ending.QUIET:
        incident.closed_at = incident.last_event_at


def weight(severity: str, event_type: str) -> tuple[int, bool]:
    return Severity(severity).rank, event_type in OUTAGES


def recover(report: Report, moment: datetime) -> Incident | None:
    same = Incident.objects.filter(node=report.node, service=report.service)
    incident = fired_by(report.signal, moment) or same.filter(opened_at__lte=moment).first()
    if incident is None or (incident.closed_at and not incident.firing):
        return None
    if has_recurred(incident, report.signal, moment):
        return incident
    incident.firing = [
        signal for signal in incident.firing if report.signal and signal not in (report.signal, "")
    ]
    incident.last_event_at = max(incident.last_event_at, moment)
    if not incident.firing and incident.ending != Ending.RESOLVED:
        close(incident, Ending.RECOVERED, incident.last_event_at)
    return incident


def close(incident: Incident, ending: Ending, moment: datetime) -> None:
    incident.closed_at, incident.ending = moment, ending
