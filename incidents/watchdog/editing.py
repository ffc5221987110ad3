"""One check, as the console edits it and sums it up."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from ailab.core.audit import audited
from ailab.core.errors import Forbidden
from ailab.core.models import User
from ailab.core.row_values import values_of
from ailab.core.text.phrases import Phrase
from incidents.episodes.outages import covered
from incidents.models import Check, Outage
from incidents.watchdog.definitions import audit_change
from incidents.watchdog.tick import STATE_FIELDS

UPTIME_OVER = timedelta(days=30)


def require_editor(actor: User, verb: str) -> None:
    """A check can send any of the server's environment variables anywhere, and decides what counts as fixed."""
    if not actor.has_perm(f"incidents.{verb}_check"):
        raise Forbidden(Phrase("Only an admin may change the checks."))


@audited()
def save(check: Check, *, actor: User) -> None:
    """It is probed again at once."""
    require_editor(actor, "change" if check.pk else "add")
    stored = Check.objects.filter(pk=check.pk).first()
    if stored:  # The watchdog may have counted a result since the form was read.
        for name in (*STATE_FIELDS, "pushed_at", "awaited_since"):
            setattr(check, name, getattr(stored, name))
    if (before := values_of(stored)) != values_of(check):
        check.checked_at = check.checked_at if check.is_push else None
        check.save()
        audit_change("check", check.name, before, values_of(check), actor=actor)


@audited()
def delete(check: Check, *, actor: User) -> None:
    require_editor(actor, "delete")
    before = values_of(check)
    check.delete()
    audit_change("check", check.name, before, {}, actor=actor)


def uptimes(checks: Sequence[Check]) -> dict[int, float]:
    """In %, over UPTIME_OVER or since each was enabled. Being slow or warned about is not being down."""
    now, spans = timezone.now(), defaultdict[str, list[tuple[datetime, datetime]]](list)
    recent = Q(ended_at=None) | Q(ended_at__gt=now - UPTIME_OVER)
    for each in Outage.objects.filter(recent, signal__startswith="check:").select_related("incident"):
        end = each.ended_at or (None if each.outlasts else each.incident.closed_at) or now
        spans[each.signal].append((each.started_at, end))
    starts = {check: max(now - UPTIME_OVER, check.watched_since or now - UPTIME_OVER) for check in checks}
    return {
        check.pk: 100 * (1 - covered(spans[check.signal], since) / max(now - since, timedelta(seconds=1)))
        for check, since in starts.items()
    }
