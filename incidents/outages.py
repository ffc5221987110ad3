"""When, within an incident, its service was down. Uptime counts only this."""

from datetime import datetime

from incidents.models import Incident
from incidents.reports import LASTING, OUTAGES, Report


def follow(incident: Incident, report: Report, moment: datetime) -> None:
    if report.event_type in OUTAGES:
        begin(incident, report.signal, moment)
    elif report.is_recovery:
        end(incident, set(incident.firing), moment)
    elif report.event_type in LASTING:
        end(incident, set(incident.firing) - {report.signal}, moment)


def begin(incident: Incident, signal: str, moment: datetime) -> None:
    """It swallows the outages that had not ended by then, so none overlap, in whatever order events come."""
    swallowed = incident.outages.exclude(ended_at__lt=moment)
    started_at = min([moment, *(outage.started_at for outage in swallowed)])
    signals = {signal}.union(*(outage.signals for outage in swallowed))
    swallowed.delete()
    incident.outages.create(started_at=started_at, signals=sorted(signals))


def end(incident: Incident, still_failing: set[str], moment: datetime) -> None:
    for outage in incident.outages.filter(ended_at=None, started_at__lte=moment):
        outage.signals = sorted(still_failing.intersection(outage.signals))
        outage.ended_at = None if outage.signals else moment
        outage.save()
