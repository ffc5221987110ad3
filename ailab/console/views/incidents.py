from collections import Counter, defaultdict
from typing import Any

from django.core.paginator import Paginator
from django.db.models import F, Max
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from ailab.assistant.models import Triage
from ailab.console.charts import stacked
from ailab.console.views.base import action, chosen, page
from ailab.core.admin_base import show_refusal, visitor
from ailab.core.errors import AppError, Invalid
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.rest.params import validated_form
from ailab.core.roles import Role
from governance import actions as commands
from governance import standing
from governance.admin import EXECUTE_FOR, RESULT_WAIT
from governance.models import Proposal, Status
from governance.queries import host_of, proposer_named, wait_for_end
from incidents import actions, analytics, patterns
from incidents.queries import incident_by_id, similar_incidents
from incidents.serializers import NoteForm
from modes.queries import read_mode
from modes.rules import Capability, Mode, can_transition

WINDOWS = ["7", "1", "30", "90"]
PER_PAGE, MOST_COMMANDS = 20, 50
READS_MINUTES = 30


@page("incidents", Permission.READ_MEMORY)
def incidents(request: HttpRequest) -> dict[str, Any]:
    window = analytics.Window(int(chosen(request, "days", WINDOWS)), timezone.get_default_timezone())
    buckets = analytics.timeline(window, "hour" if window.days == 1 else "day")
    hours: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for slot, severity, count in window.slots:
        hours[window.local(slot).hour][severity] += count
    nodes = list(window.counts("node").items())[:10]
    return {
        "title": _("Incidents"),
        "days": window.days,
        "windows": sorted(map(int, WINDOWS)),
        "timeline": stacked([(bucket["label"], bucket) for bucket in buckets]),
        "hours": stacked([(f"{hour:02}:00", hours[hour]) for hour in range(24)]),
        "nodes": nodes,
        "figures": analytics.episodes(window),
        "patterns": patterns.find_patterns(window),
        "trends": [trend for trend in patterns.latency_trends(window) if trend.direction != "stable"],
        "page": Paginator(window.incidents.order_by("-opened_at"), PER_PAGE).get_page(
            request.GET.get("page")
        ),
    }


@page("incident", Permission.READ_MEMORY, Permission.READ_COMMANDS)
def incident(request: HttpRequest, pk: str) -> dict[str, Any]:
    found, mode = incident_by_id(pk), read_mode()
    linked = Proposal.objects.whole().filter(incident=found)
    waiting = list(linked.in_status(Status.PENDING).reverse()[:MOST_COMMANDS])
    decided = list(linked.in_status(*set(Status) - {Status.PENDING})[:MOST_COMMANDS])
    return {
        "title": str(found),
        "incident": found,
        "events": found.latest_events(100),
        "linked": decided[::-1],
        "waiting": waiting,
        "hosts": {node: host_of(each) for node, each in {each.node: each for each in waiting}.items()},
        "triage": Triage.objects.filter(incident=found).first(),
        "similar": similar_incidents(found),
        "agents": [] if found.closed_at else _agents(),
        "allowed": standing.in_force().filter(incident=found),
        "can_approve": mode.allows(Capability.APPROVE),
        "can_switch": can_transition(mode.mode, Mode.EXECUTE),
    }


def _agents() -> list[str]:
    """Those whose token was used last come first."""
    agents = User.objects.filter(is_active=True, groups__name=Role.AGENT, tokens__revoked_at=None)
    used = agents.filter(tokens__isnull=False).annotate(used=Max("tokens__last_used_at"))
    return list(used.order_by(F("used").desc(nulls_last=True), "username").values_list("username", flat=True))


def incident_page(pk: str) -> str:
    return reverse("ops:incident", args=[pk])


@action(incident_page)
def note(request: HttpRequest, pk: str) -> str:
    found = incident_by_id(pk)
    text = validated_form(NoteForm, request.POST)["note"].replace("\r\n", "\n")
    # It may have recovered while the note was being written, and the note must not be lost.
    if "resolve" in request.POST and not found.closed_at:
        actions.resolve(found, actor=visitor(request), note=text)
    else:
        actions.write_note(found, actor=visitor(request), note=text)
    return _("Saved.")


@action(incident_page)
def approve(request: HttpRequest, pk: str) -> str:
    """Approves the plans that the page showed, by their hashes, and none that came since."""
    shown = dict(each.rpartition(" ")[::2] for each in request.POST.getlist("plan"))
    if not all(shown.values()):
        raise Invalid("plan: each needs its hash.")
    approved = []
    for proposal in Proposal.objects.filter(incident=incident_by_id(pk), pk__in=shown).order_by("created_at"):
        try:
            seconds = EXECUTE_FOR if "switch" in request.POST else None
            approved.append(
                commands.approve(
                    proposal, actor=visitor(request), plan_hash=shown[proposal.pk], execute_for=seconds
                )
            )
        except AppError as error:
            show_refusal(request, error)
    for proposal in approved[-1:]:
        wait_for_end(proposal, RESULT_WAIT)
    return _("Commands approved: %d.") % sum(each.status != Status.REFUSED for each in approved)


@action(incident_page)
def allow_reads(request: HttpRequest, pk: str) -> str:
    commands.allow_reads(
        proposer_named(request.POST.get("proposer", "")),
        actor=visitor(request),
        minutes=READS_MINUTES,
        incident=incident_by_id(pk),
        execute_for=EXECUTE_FOR if "switch" in request.POST else None,
    )
    return _("Reads are allowed.")
