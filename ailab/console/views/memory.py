from typing import Any

from django.http import HttpRequest
from django.utils.translation import gettext as _

from ailab.console.views.base import chosen, page
from ailab.core.permissions import Permission
from memory import queries
from memory.models import RecallProfile
from memory.quality import MOST_RISK, assess_query
from memory.values import LONGEST_QUERY, Collection

RECALL = "recall"


@page("memory", Permission.READ_MEMORY)
def memory(request: HttpRequest) -> dict[str, Any]:
    query = request.GET.get("q", "").strip()[:LONGEST_QUERY]
    where = chosen(request, "in", [RECALL, *Collection])
    profiles = {profile.name: profile.value for profile in RecallProfile.objects.all()}
    profile = profiles[chosen(request, "profile", sorted(profiles, key=lambda name: name != "general"))]
    context = {"title": _("Memory"), "query": query, "where": where, "profile": profile, "profiles": profiles}
    context |= {"status": queries.status(), "collections": list(Collection)}
    if not query:
        return context
    if where != RECALL:
        return context | {"found": queries.search(query, [where], 20)}
    recall = queries.recall(query, profile)
    hits = [(hit, "") for hit in recall.memories] + [(each.hit, each.reason) for each in recall.dropped]
    return context | {
        "recall": recall,
        "hits": hits,
        "gated": recall.contamination_risk > MOST_RISK,
        "most_risk": MOST_RISK,
        "quality": assess_query([hit for hit, _reason in hits]),
    }
