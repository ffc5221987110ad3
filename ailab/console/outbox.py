"""Decides what is worth a notification. These run in the transaction of the change itself."""

from typing import Any

from django.conf import settings
from django.utils import timezone

from ailab.console.models import Notification
from governance.models import Outcome, Proposal
from governance.queries import TRIAGE
from incidents.models import Event, Incident, Severity

Kind = Notification.Kind


def enqueue(kind: Kind, subject: object) -> None:
    Notification.objects.bulk_create([Notification(kind=kind, subject=str(subject))], ignore_conflicts=True)


def is_told(incident_id: int) -> bool:
    """Then its notification can carry nothing more."""
    row = Notification.objects.filter(kind=Kind.OPENED, subject=str(incident_id)).first()
    return row is not None and (row.due_at is None or bool(row.delivered_to))


def proposal_waits(proposal: Proposal, **kwargs: Any) -> None:
    if proposal.proposed_by == TRIAGE and proposal.incident_id and not is_told(proposal.incident_id):
        enqueue(Kind.OPENED, proposal.incident_id)
    else:
        enqueue(Kind.PROPOSAL, proposal.pk)


def incident_failed(incident: Incident, event: Event, **kwargs: Any) -> None:
    """Any of its events can be the first that is worth telling."""
    config = settings.AILAB.notify
    if (
        event.event_type not in config.silent
        and Severity(event.severity).rank >= Severity(config.severity).rank
    ):
        enqueue(Kind.OPENED, incident.pk)
        if event.ends_a_warning:
            told = Notification.objects.filter(kind=Kind.OPENED, subject=str(incident.pk))
            told.update(created_at=timezone.now(), due_at=timezone.now(), attempts=0, delivered_to=[])


def incident_recovered(incident: Incident, **kwargs: Any) -> None:
    """Unless the news of the repair that fixed it is about to say the same."""
    fixes = [proposal for proposal, each in incident.repairs.items() if each["outcome"] == Outcome.FIXED]
    if fixes and Notification.objects.filter(kind=Kind.REPAIRED, subject__in=fixes, attempts=0).exists():
        return
    if Notification.objects.filter(kind=Kind.OPENED, subject=str(incident.pk)).exists():
        enqueue(Kind.RECOVERED, incident.pk)


def repair_concluded(proposal: Proposal, **kwargs: Any) -> None:
    if not (proposal.latest.plan and proposal.latest.plan.dry_run):
        enqueue(Kind.RELAPSED if proposal.outcome is Outcome.RELAPSED else Kind.REPAIRED, proposal.pk)
