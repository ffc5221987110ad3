"""Brings pending gists into the index, in an order that a crash at any point survives."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.db import transaction

from ailab.core.audit import digest
from ailab.core.text import fold
from memory.actions import summaries, tags_of
from memory.engine import Engine, pack, unpack
from memory.index import Point
from memory.models import Gist, Memory, Term
from memory.words import keywords, passages, term_id, wording

MOST_GISTS = 200
# About half a second of embedding, so that a new memory never waits long behind a backlog.
MOST_CHARACTERS = 12_000
POINTS_PER_GIST = 1024

# Terms that no text yields. They hold a collection's totals, and mark the nodes that it knows.
DOCUMENTS, LENGTH, NODE = "#documents", "#length", "#node "
DERIVED = ["shown", "count", "first_seen", "last_seen", "embedded", "vectors", "terms", "points"]


def next_batch() -> list[Gist]:
    return list(Gist.objects.filter(pending_since__isnull=False).order_by("-pending_since")[:MOST_GISTS])


def read_terms(stored: Any) -> dict[int, int]:
    return dict(np.frombuffer(stored, "<u4").reshape(-1, 2).tolist())


def terms_of(memory: Memory) -> bytes:
    node = fold(str(memory.payload.get("node") or ""))
    words = keywords(memory.text)
    counts = Counter(words) + Counter({NODE + node: bool(node), LENGTH: len(words), DOCUMENTS: 1})
    ids = {term_id(memory.collection, term): count for term, count in counts.items()}
    return np.array(list(ids.items()), "<u4").tobytes()


def share(gist: Gist) -> Counter[int]:
    """What a gist adds to the Term table."""
    length = term_id(gist.collection, LENGTH)
    return Counter({term: count if term == length else 1 for term, count in read_terms(gist.terms).items()})


def index(engine: Engine, gists: Sequence[Gist]) -> None:
    before = {gist.pk: (share(gist), gist.points) for gist in gists}
    gists = derive(engine, gists)
    # Vectors are stored first, so that a crash embeds nothing twice. The mark is cleared last.
    with transaction.atomic():
        Gist.objects.bulk_create(gists, update_conflicts=True, unique_fields=["id"], update_fields=DERIVED)
        changes: Counter[int] = Counter()
        for gist in gists:
            changes.update(share(gist))
            changes.subtract(before[gist.pk][0])
        count_terms(changes)
    surplus = [
        gist.pk * POINTS_PER_GIST + number
        for gist in gists
        for number in range(gist.points, before[gist.pk][1])
    ]
    engine.index.change([point for gist in gists for point in points_of(gist, engine.dimension)], surplus)
    with transaction.atomic():
        marks = Gist.objects.select_for_update().filter(pk__in=before).order_by("digest")
        now = dict(marks.values_list("pk", "pending_since"))
        settled = [gist for gist in gists if now.get(gist.pk) == gist.pending_since]
        Gist.objects.filter(pk__in=[gist.pk for gist in settled]).update(pending_since=None)
        Gist.objects.filter(pk__in=[gist.pk for gist in settled if not gist.count]).delete()


def derive(engine: Engine, gists: Sequence[Gist]) -> list[Gist]:
    """Fill in the derived fields of as many of the gists as one round has time for."""
    found = summaries([gist.pk for gist in gists])
    taken: list[Gist] = []
    unembedded: list[tuple[Gist, list[str]]] = []
    characters = 0
    for gist in gists:
        if characters > MOST_CHARACTERS:
            break
        taken.append(gist)
        for name, value in found.get(gist.pk, {"shown": None, "count": 0}).items():
            setattr(gist, name, value)
        if gist.shown is None:
            gist.embedded, gist.vectors, gist.terms, gist.points = "", b"", b"", 0
            continue
        gist.terms = terms_of(gist.shown)
        if (wanted := digest(engine.space + wording(gist.shown.text))) != gist.embedded:
            texts = passages(gist.shown.text, engine.embedder.window)[:POINTS_PER_GIST]
            gist.embedded, gist.points = wanted, len(texts)
            unembedded.append((gist, texts))
            characters += sum(map(len, texts))
    if unembedded:
        vectors = engine.embedder.documents([text for _, texts in unembedded for text in texts])
        for gist, texts in unembedded:
            gist.vectors, vectors = pack(vectors[: len(texts)]), vectors[len(texts) :]
    return taken


def count_terms(changes: Counter[int]) -> None:
    changed = [term for term, change in changes.items() if change]
    stored = Term.objects.in_bulk(changed)
    terms = [Term(term, changes[term] + (stored[term].count if term in stored else 0)) for term in changed]
    Term.objects.bulk_create(terms, update_conflicts=True, unique_fields=["id"], update_fields=["count"])
    Term.objects.filter(pk__in=[term.pk for term in terms if term.count <= 0]).delete()


def points_of(gist: Gist, dimension: int) -> list[Point]:
    if gist.shown is None:
        return []
    totals = {term_id(gist.collection, name) for name in (DOCUMENTS, LENGTH)}
    weights = {
        term: count / (count + 1) for term, count in read_terms(gist.terms).items() if term not in totals
    }
    return [
        Point(gist.pk * POINTS_PER_GIST + number, vector, {} if number else weights, tags_of(gist.shown))
        for number, vector in enumerate(unpack(gist.vectors, dimension).tolist())
    ]
