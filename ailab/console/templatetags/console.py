import re
from datetime import datetime, timedelta

from django import template
from django.conf import settings
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import get_language, gettext, gettext_noop
from django.utils.translation import gettext_lazy as _

from ailab.core import times
from incidents.reports import EventType
from incidents.watchdog.states import State

register = template.Library()

LABELS = {
    EventType.SERVICE_DOWN: _("down"),
    EventType.DEGRADED: _("degraded"),
    EventType.RECOVERED: _("recovered"),
    EventType.NODE_FAILURE: _("node failure"),
    EventType.NODE_OFFLINE: _("node offline"),
    EventType.ROUTING_ERROR: _("routing error"),
    EventType.FAILOVER: _("failover"),
    EventType.HIGH_LATENCY: _("high latency"),
    EventType.CONTEXT_OVERFLOW: _("context overflow"),
    EventType.NOTICE: _("notice"),
    State.UP: _("up"),
    State.DOWN: _("down"),
    State.FLAPPING: _("flapping"),
    State.UNKNOWN: _("unknown"),
    "degrading": _("degrading"),
    "improving": _("improving"),
    "stable": _("stable"),
}
REASONS = [
    gettext_noop("It only reads."),
    gettext_noop("It runs a script."),
    gettext_noop("It connects to a local port."),
    gettext_noop("It reads a file that may hold secrets."),
    gettext_noop("It overwrites an existing file."),
    gettext_noop("It writes in the workspace."),
    gettext_noop("It scores under %s."),
    gettext_noop("It is a weak match."),
    gettext_noop("It is about %s, and the query is about another node."),
    gettext_noop("It is far behind the best match."),
    gettext_noop("The profile takes %s at most."),
    gettext_noop("The block has no room for it."),
    gettext_noop("The profile %s has no sources."),
    gettext_noop("The query is shorter than %s characters."),
    gettext_noop("The query is a greeting, thanks or an acknowledgement."),
    gettext_noop("The embedding model is still loading. The first start downloads it."),
    gettext_noop("Search by meaning is off, because AILAB_EMBEDDER is none."),
]


@register.filter
def label(value: str) -> str:
    return str(LABELS.get(value, value))


@register.filter
def span(elapsed: timedelta | float | None) -> str:
    if elapsed is None:
        return "—"
    return times.span(
        elapsed if isinstance(elapsed, timedelta) else timedelta(seconds=elapsed), get_language()
    )


@register.filter
def ago(moment: datetime | None) -> str:
    if not moment:
        return "—"
    exact = f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"
    return format_html(
        '<time title="{}">{}</time>', exact, times.age(timezone.now() - moment, get_language())
    )


@register.filter
def seconds_until(moment: datetime) -> int:
    return round((moment - timezone.now()).total_seconds())


@register.filter
def percent(share: float) -> str:
    """Rounded down, so that only a perfect record reads as 100."""
    return f"{int(share * 10_000 + 1e-6) / 100:g}%"


@register.simple_tag
def is_demo() -> bool:
    return bool(settings.AILAB.demo)


@register.filter
def explained(reason: str) -> str:
    """Memory and the policy give their reasons in English, for the API. A page translates those that it knows."""
    for template_text in REASONS:
        if found := re.fullmatch(re.escape(template_text).replace("%s", "(.+)"), reason):
            return gettext(template_text) % found.groups()
    return reason
