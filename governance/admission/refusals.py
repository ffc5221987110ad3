"""Keeps an agent that is refused in a loop from filling the disk: repeats are folded, and the rest is rationed."""

from datetime import timedelta

from django.db.models import Count, QuerySet, Sum
from django.db.models.functions import Length
from django.utils import timezone

from ailab.core.audit import Event, audit, audited
from ailab.core.errors import TooMany
from ailab.core.models import AuditEntry, User
from ailab.core.text.cleaning import digest, shorten
from governance.admission.checking import Draft
from governance.models import Proposal, Status
from machine.policy.parser import MOST_BYTES

FOLDED_FOR = timedelta(minutes=10)
_NOTED_EVERY = timedelta(minutes=1)
# For one proposer, in an hour.
MOST_REFUSALS, MOST_CHARACTERS = 1000, 2_000_000
_RATIONED = "has been refused too often in the last hour, so further refusals are not stored"


def _entries(actor: User, event: Event, within: timedelta) -> QuerySet[AuditEntry]:
    """By their numbers, so that the index of actors finds them however long the trail is."""
    recent = AuditEntry.objects.filter(timestamp__gt=timezone.now() - within).order_by("timestamp")
    if (first := recent.values_list("seq", flat=True).first()) is None:
        return AuditEntry.objects.none()
    return AuditEntry.objects.filter(actor=actor.username, seq__gte=first, event_type=event)


def _is_rationed(actor: User) -> bool:
    stored = _entries(actor, Event.COMMAND_REFUSED, timedelta(hours=1))
    totals = stored.aggregate(count=Count("seq"), size=Sum(Length("body"), default=0))
    return bool(totals["count"] >= MOST_REFUSALS or totals["size"] >= MOST_CHARACTERS)


def fold_or_ration(draft: Draft, reason: str, actor: User) -> Proposal | None:
    """The same refusal of a moment ago, or None if this one may be stored."""
    same = Proposal.objects.whole().filter(
        status=Status.REFUSED,
        created_at__gt=timezone.now() - FOLDED_FOR,
        proposer=actor,
        node=draft.node,
        incident=draft.incident,
        revision__command_digest=digest(draft.command.strip()),
        revision__plan_hash="",
        decision_reason=reason,
    )
    if earlier := same.first():
        if not _entries(actor, Event.COMMAND_REPEATED, _NOTED_EVERY).filter(proposal=earlier.pk).exists():
            audit(Event.COMMAND_REPEATED, actor=actor, proposal=earlier.pk, status=earlier.status)
    elif _is_rationed(actor):
        raise TooMany(f"{actor} {_RATIONED}. This one: {reason}", code="too_many_refusals")
    return earlier


@audited()
def audit_turned_away(draft: Draft, reason: str, actor: User) -> None:
    """For a proposal that was not even stored."""
    told = {"command": shorten(draft.command, MOST_BYTES), "node": draft.node, "reason": reason}
    if _is_rationed(actor):
        told = {"command": "", "node": "", "reason": f"{actor} {_RATIONED}."}
    latest = _entries(actor, Event.COMMAND_REFUSED, FOLDED_FOR).filter(proposal="").order_by("-seq")[:10]
    if not any(told.items() <= entry.record["payload"].items() for entry in latest):
        audit(Event.COMMAND_REFUSED, actor=actor, **told)
