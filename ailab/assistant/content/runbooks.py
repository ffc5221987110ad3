"""Runbooks are the curated items of the `ops` persona. They are indexed where recall never reads."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from django.utils.translation import gettext as _

from ailab.assistant.content.items import by_keywords
from ailab.assistant.content.personas import DEFAULT, personas
from ailab.assistant.models import Runbook
from ailab.assistant.values import CuratedItem
from ailab.core.audit import SYSTEM, Event, audit, audited
from ailab.core.models import AuditEntry
from ailab.core.text.cleaning import fold
from ailab.core.text.times import EARLIEST
from incidents.models import Event as IncidentEvent
from incidents.reports import EventType
from memory.actions import discard, remember
from memory.models import Memory
from memory.queries import search
from memory.recall.quality import RELEVANT
from memory.text.subjects import lone_subject
from memory.text.words import keywords
from memory.values import Item

COLLECTION = "runbooks"


def items() -> list[CuratedItem]:
    return [runbook.item for runbook in Runbook.objects.all()]


def find(text: str) -> CuratedItem | None:
    """By id, or else by search."""
    by_id = {item.id: item for item in items()}
    if text in by_id:
        return by_id[text]
    hits = [hit for hit in search(text, [COLLECTION], 1).hits if hit.score >= RELEVANT and hit.key in by_id]
    subject = lone_subject(text)
    if hits and _speaks_of(best := by_id[hits[0].key], subject):
        return best
    for_subject = (item for item in by_id.values() if f"{EventType.SERVICE_DOWN} {subject}" in item.events)
    return by_keywords(by_id.values(), text) or next(for_subject, None)


def _speaks_of(item: CuratedItem, subject: str) -> bool:
    """A question like "redis is down" reads like the runbook of any service that is down."""
    return not subject or subject in keywords(
        " ".join([item.title, item.script, *item.keywords, *item.events])
    )


def is_starter(item: CuratedItem) -> bool:
    """One that an admin has edited is theirs."""
    about = (item.id, item.script, item.events, item.commands)
    return any(
        (each.id, each.script, each.events, each.commands) == about for each in personas()[DEFAULT].items
    )


def flaw_in_rules(rules: Iterable[str]) -> str:
    """Senders may use event types of their own, so only a word that is surely not one is refused."""
    for kind in (fold(rule).split()[0] for rule in rules if fold(rule).strip()):
        if kind == "*" or kind in list(EventType) or IncidentEvent.objects.filter(event_type=kind).exists():
            continue
        if "_" not in kind or get_close_matches(kind, list(EventType), 1, 0.85):
            about = {"kind": kind, "kinds": ", ".join(EventType)}
            return _("“%(kind)s” is not an event type. Begin each rule with * or one of: %(kinds)s.") % about
    return ""


def index() -> None:
    current = [
        Item(
            item.id,
            f"{item.title}\n{item.script}",
            timestamp=EARLIEST,
            same_as=item.id,
            cue=". ".join([item.title, *item.keywords]),
        )
        for item in items()
    ]
    remember(COLLECTION, current, actor=SYSTEM)
    discard(Memory.objects.filter(collection=COLLECTION).exclude(key__in=[item.key for item in current]))


@audited()
def create_or_replace(imported: Sequence[CuratedItem], *, actor: str) -> int:
    """Create or replace runbooks by id, and return how many changed."""
    changed = 0
    for item in imported:
        fields = {"title": item.title, "script": item.script}
        fields |= {name: "\n".join(getattr(item, name)) for name in ("keywords", "events", "commands")}
        if not Runbook.objects.filter(slug=item.id, **fields).exists():
            Runbook.objects.update_or_create(slug=item.id, defaults=fields)
            changed += 1
    if changed:
        audit(Event.RUNBOOKS_IMPORTED, actor=actor, changed=changed)
        index()
    return changed


def install_starters(**kwargs: Any) -> None:
    """Once only, so that a starter which an admin edits or deletes stays that way."""
    if not AuditEntry.objects.filter(event_type=Event.RUNBOOKS_IMPORTED, actor=SYSTEM).exists():
        taken = set(Runbook.objects.values_list("slug", flat=True))
        create_or_replace([item for item in personas()[DEFAULT].items if item.id not in taken], actor=SYSTEM)
