"""Meaning and keywords each name candidates, and every candidate is then scored on both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from django.db import connection

from ailab.core.errors import Unavailable
from ailab.core.text import fold
from memory import scoring
from memory.actions import has_expired, tag
from memory.engine import Engine, unpack
from memory.indexer import DOCUMENTS, LENGTH, NODE, NOTED, POINTS_PER_GIST
from memory.models import Gist
from memory.values import Hit
from memory.words import family, keywords, node_key, passages, places, prose, term_id, tokens

FEWEST_CANDIDATES = 16
# A common word costs time in proportion to its holders, and tells little. It is scored, but not looked up.
MOST_HOLDERS, MOST_LOOKED_UP = 1000, 8


class Query:
    def __init__(self, text: str, collections: Sequence[str]) -> None:
        self.words, self.places = set(keywords(text)), places(text)
        self.tokens = {node_key(token) for token in tokens(text)}
        self.families = {family(token) for token in tokens(text)} - {""}
        terms = [*self.words, *(NODE + place for place in self.places), DOCUMENTS, LENGTH, NOTED]
        self.ids = {name: {term: term_id(name, term) for term in terms} for name in collections}
        wanted = [number for ids in self.ids.values() for number in ids.values()]
        self.counts: dict[int, int] = dict(rows_by_id("SELECT id, count FROM memory_term WHERE id", wanted))
        self.rarities = {
            name: {
                ids[word]: scoring.rarity(self.holders(name, word), self.holders(name, DOCUMENTS))
                for word in self.words
            }
            for name, ids in self.ids.items()
            if self.holders(name, DOCUMENTS)
        }

    def holders(self, collection: str, term: str) -> int:
        return self.counts.get(self.ids[collection][term], 0)

    @cached_property
    def nodes(self) -> set[str]:
        """The nodes that the query names, among those that memories are about."""
        return {place for place in self.places if any(self.holders(name, NODE + place) for name in self.ids)}

    def names(self, collection: str) -> set[int]:
        terms = [NODE + node for node in self.nodes] + [w for w in self.words if "-" in w and family(w)]
        return {self.ids[collection][term] for term in terms}

    def telling(self, collection: str) -> dict[int, float]:
        weights = self.rarities[collection] | dict.fromkeys(self.names(collection), 1.0)
        rare = [term for term in weights if 0 < self.counts.get(term, 0) <= MOST_HOLDERS]
        return {term: weights[term] for term in sorted(rare, key=self.counts.__getitem__)[:MOST_LOOKED_UP]}

    def other_node(self, text: str, payload: Mapping[str, Any]) -> str:
        node = fold(str(payload.get("node") or ""))
        if not (self.nodes or self.families):
            return ""
        mentioned = {node, *tokens(text)}
        siblings = {
            name for name in mentioned if family(name) in self.families and (name == node or "-" in name)
        }
        names_a_known_node = self.nodes.intersection(map(node_key, mentioned))
        if names_a_known_node or self.tokens.intersection(map(node_key, {*siblings, node})):
            return ""
        return node if node and self.nodes else min(siblings, default="")


def rows_by_id(select: str, ids: Iterable[int]) -> list[Any]:
    """The ORM takes a millisecond to prepare each hundred ids, and a whole recall has about eight."""
    with connection.cursor() as cursor:
        cursor.execute(f"{select} IN ({','.join(str(int(each)) for each in ids) or 'NULL'})")
        return list(cursor.fetchall())


@dataclass(frozen=True)
class Match:
    score: float
    gist: int
    passage: int


def search(
    engine: Engine, text: str, collections: Sequence[str], limit: int, filters: Mapping[str, object]
) -> list[Hit]:
    """The best `limit` hits of each collection, in the collections' order."""
    query = Query(text, collections)
    if not query.rarities:
        return []
    vector = engine.embedder.queries([prose(text)])
    if vector.shape[1] != engine.calibration.everyday.shape[1]:
        raise Unavailable("The embedding model has changed, and the memories are about to be indexed again.")
    tags = [tag(name, value) for name, value in filters.items()]
    points = {
        point
        for name in query.rarities
        for point in engine.index.candidates(
            vector[0].tolist(),
            query.telling(name),
            [tag("collection", name), *tags],
            max(FEWEST_CANDIDATES, limit * 2),
        )
    }
    candidates = "SELECT id, collection, vectors, terms FROM memory_gist WHERE shown_id IS NOT NULL AND id"
    rows = rows_by_id(candidates, {point // POINTS_PER_GIST for point in points})
    matches = [
        match
        for name in query.rarities
        for match in rank(engine, query, name, vector, [row for row in rows if row[1] == name])[:limit]
    ]
    return hits(engine, query, matches)


def rank(engine: Engine, query: Query, collection: str, vector: Any, rows: Sequence[Any]) -> list[Match]:
    width = engine.dimension * 2
    if not (rows := [row for row in rows if row[2] and len(row[2]) % width == 0]):
        return []
    stored = unpack(b"".join(row[2] for row in rows), engine.dimension)
    [meanings] = engine.calibration.meaning(vector, stored)
    rarities, names = query.rarities[collection], query.names(collection)
    length = query.ids[collection][LENGTH]
    usual_length = max(query.holders(collection, LENGTH) / query.holders(collection, DOCUMENTS), 1)
    best, matches, start = float(meanings.max()), [], 0
    for gist, _, vectors, terms in rows:
        own = meanings[start : (start := start + len(vectors) // width)].tolist()
        numbers = np.frombuffer(terms, "<u4").tolist()
        counts = dict(zip(numbers[::2], numbers[1::2], strict=True))
        shared = {term: counts[term] for term in rarities if term in counts}
        covered = scoring.coverage(rarities, shared, counts.get(length, 0) / usual_length)
        named, noted = not names.isdisjoint(counts), query.ids[collection][NOTED] in counts
        score = scoring.score(max(own), covered, named=named, noted=noted, best_meaning=best)
        matches.append(Match(score, gist, own.index(max(own))))
    return sorted(matches, key=lambda match: -match.score)


def hits(engine: Engine, query: Query, matches: Sequence[Match]) -> list[Hit]:
    own = ("collection", "count", "first_seen", "last_seen")
    fields = (*own, *(f"shown__{name}" for name in ("key", "text", "payload", "timestamp")))
    shown = Gist.objects.filter(pk__in=[match.gist for match in matches], shown__isnull=False)
    rows = {pk: rest for pk, *rest in shown.values_list("pk", *fields)}
    found = []
    for match in (match for match in matches if match.gist in rows):
        collection, count, first, last, key, text, payload, timestamp = rows[match.gist]
        deep = passages(text, engine.embedder.window)[match.passage :][:1] if match.passage else []
        if text and not has_expired(collection, last):
            hit = Hit(
                round(match.score, 4),
                collection,
                key,
                text,
                payload,
                count,
                first_seen=first,
                last_seen=last,
                passage="".join(deep),
                other_node=query.other_node(text, payload),
                timestamp=timestamp,
            )
            found.append(hit)
    return found
