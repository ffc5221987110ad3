"""The Nodes page."""

from collections import defaultdict
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _

from ailab.console.views.base import action, page, render_page
from ailab.core.pages import drafts
from ailab.core.pages.admin_base import visitor
from ailab.core.permissions import Permission
from governance.actions import allow_reads
from governance.link import membership
from governance.nodes.overview import members
from governance.proposals import standing
from governance.queries import TRIAGE, triage_user
from governance.repairs import catalogue
from incidents.queries import watchdog
from machine.node import this_node


def _nodes_page(pk: object) -> str:
    return reverse("ops:nodes")


@page("nodes", Permission.READ_COMMANDS, Permission.READ_MEMORY)
def overview(request: HttpRequest) -> dict[str, Any]:
    seen, checks = watchdog(), defaultdict[str, list[Any]](list)
    states = seen.states
    for check in seen.details:
        checks[check.runs_on].append((check, states[check.name]))
    readable = {node for each in standing.reads_of(TRIAGE) if not each.incident_id for node in each.nodes}
    kinds = {"main": _("main machine"), "worker": _("worker"), "joined": _("joined"), "invited": ""}
    badges = {
        "online": ("up", _("online")),
        "away": ("down", _("away")),
        "invited": ("pending", _("invited")),
        "not started": ("unknown", _("not started")),
    }
    cards = [
        {
            "node": each,
            "kind": kinds[each.kind],
            "badge": badges[each.state],
            "checks": checks[each.name],
            "catalogue": catalogue.announced_by(each.about) if each.about else None,
            "is_readable": each.name in readable,
        }
        for each in members()
    ]
    return {
        "title": _("Nodes"),
        "cards": cards,
        "release": this_node.release(),
        "typed": drafts.take(request),
    }


@action(_nodes_page)
def invite(request: HttpRequest, pk: None) -> HttpResponse:
    """The answer is the page with the code, which is stored nowhere."""
    invited = membership.invite(request.POST.get("name", ""), actor=visitor(request))
    return render_page(request, "invited", {"title": _("Add %s") % invited.name, "invited": invited})


@action(_nodes_page)
def remove(request: HttpRequest, pk: str) -> str:
    membership.remove(pk, actor=visitor(request))
    return _("The node %s is removed, and its checks are disabled.") % pk


@action(_nodes_page)
def let_diagnosis_read(request: HttpRequest, pk: str) -> str:
    allow_reads(triage_user(), actor=visitor(request), minutes=standing.LONGEST_TRIAGE_MINUTES, nodes=[pk])
    return _("For a year, a diagnosis may read on %s without asking.") % pk
