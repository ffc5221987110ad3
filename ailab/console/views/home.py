from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from ailab.assistant.facts import WORST_FIRST
from ailab.console.views.base import action, page
from ailab.core.admin_base import visitor
from ailab.core.permissions import Permission
from governance import standing
from governance.models import Proposal, StandingApproval, Status
from governance.queries import pending
from incidents.models import Ending, Incident, Maintenance
from incidents.queries import open_incidents, watchdog
from modes.admin import switch_context
from modes.queries import read_mode
from modes.rules import Capability

SHOWN = 20
ASK_FOR_NOTES = timedelta(days=7)


def next_step(has_checks: bool) -> str:
    if not Proposal.objects.exists():
        return "propose"
    if not has_checks:
        return "checks"
    return "" if settings.AILAB.notify.urls or settings.AILAB.demo else "notify"


def _obstacle(approval: StandingApproval) -> str:
    """Why it approves nothing just now."""
    if not standing.has_authority(approval):
        return _("%s may no longer approve it.") % approval.granted_by
    if not approval.proposer.may(Permission.PROPOSE):
        return _("%s may no longer propose.") % approval.proposer
    return "" if read_mode().allows(Capability.APPROVE) else _("It works only in execute.")


@page("home", Permission.READ_COMMANDS, Permission.READ_MEMORY)
def home(request: HttpRequest) -> dict[str, Any]:
    seen = watchdog()
    states = seen.states
    unexplained = Incident.objects.filter(
        closed_at__gte=timezone.now() - ASK_FOR_NOTES, ending=Ending.RECOVERED, note="", imported=False
    )
    return {
        "title": _("Overview"),
        **switch_context(),
        "next_step": next_step(bool(seen.details)),
        "base_url": settings.AILAB.base_url,
        "waiting": pending()[:SHOWN],
        "waiting_total": pending().count(),
        "open": open_incidents()[:SHOWN],
        "open_total": open_incidents().count(),
        "unexplained": unexplained.order_by("-closed_at")[:5],
        "watchdog": seen,
        "checks": sorted(
            ((check, states[check.name]) for check in seen.details),
            key=lambda pair: WORST_FIRST.index(pair[1]),
        ),
        "running": Proposal.objects.whole().in_status(Status.APPROVED, Status.RUNNING)[:SHOWN],
        "maintenance": Maintenance.objects.filter(starts_at__lte=timezone.now(), ends_at__gt=timezone.now()),
        "standing": [(each, _obstacle(each)) for each in standing.in_force()],
    }


@action(lambda pk: reverse("ops:home"))
def revoke(request: HttpRequest, pk: int) -> str:
    standing.revoke(pk, actor=visitor(request))
    return _("The standing approval is revoked.")
