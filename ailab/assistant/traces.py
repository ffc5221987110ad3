"""Traces as JSONL."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.forms.models import model_to_dict
from django.utils import timezone

from ailab.assistant.models import Turn
from ailab.core.storage.database import giving_way
from ailab.core.text.times import EARLIEST

BATCH = 50


def line_of(turn: Turn) -> str:
    fields = model_to_dict(turn, exclude=["created_at", "persona_fields"])
    line = json.dumps(
        fields | {"timestamp": turn.created_at.timestamp()} | turn.persona_fields, ensure_ascii=False
    )
    # Some readers take these for line breaks, and terminals take others for commands.
    return line.translate({code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}) + "\n"


def select(persona: str = "", since: datetime | None = None) -> QuerySet[Turn]:
    turns = Turn.objects.filter(created_at__gte=since or EARLIEST)
    return turns.filter(persona=persona) if persona else turns


def export(turns: QuerySet[Turn]) -> Iterator[str]:
    """Oldest first, in batches that each stand alone, so that no cursor stays open for a slow reader."""
    last = 0
    while batch := list(turns.filter(pk__gt=last).order_by("pk")[:BATCH]):
        yield "".join(map(line_of, batch))
        last = batch[-1].pk


def expire() -> None:
    old = Turn.objects.filter(created_at__lt=timezone.now() - timedelta(days=settings.AILAB.trace_days))
    while ids := list(old.values_list("pk", flat=True)[:500]):
        with giving_way():
            Turn.objects.filter(pk__in=ids).delete()
