"""Finds the faults of a service in the index, and weighs a question or some log lines against their clues."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from django.db import connection

from memory import _causes
from memory._feedback import moved
from memory._subjects import names_of, particulars, without_services
from memory.actions import tag
from memory.embedders import Vectors
from memory.engine import Engine, unpack
from memory.indexer import _CLUES, _FAULT, _SERVICE, DOCUMENTS, NOTED, POINTS_PER_GIST, read_terms
from memory.models import Memory
from memory.scoring import rarity
from memory.values import Collection, Resemblance
from memory.words import keywords, prose, term_id

# Of one service: its passages that are nearest, and its fixes.
MOST_CANDIDATES = 32
MOST_FEEDBACK = 30


def _term(name: str) -> int:
    return term_id(Collection.INCIDENTS, name)


def rows_by_id(select: str, ids: Iterable[int]) -> list[Any]:
    """The ORM takes a millisecond to prepare each hundred ids, and a whole recall has about eight."""
    with connection.cursor() as cursor:
        cursor.execute(f"{select} IN ({','.join(str(int(each)) for each in ids) or 'NULL'})")
        return list(cursor.fetchall())


def rows_of(points: Iterable[int]) -> list[Any]:
    select = "SELECT id, collection, vectors, terms FROM memory_gist WHERE shown_id IS NOT NULL AND id"
    return rows_by_id(select, {point // POINTS_PER_GIST for point in points})


def candidates(engine: Engine, vector: Vectors, service: str, tags: Sequence[str] = ()) -> set[int]:
    about = [tag("about", service), *tags]
    return engine.index.candidates(vector.tolist(), {_term(NOTED): 1.0}, about, MOST_CANDIDATES)


@dataclass(frozen=True)
class Fault:
    clues: Vectors
    terms: Mapping[int, int]

    @property
    def has_fix(self) -> bool:
        return _term(NOTED) in self.terms

    def is_about(self, service: str) -> bool:
        return _term(_SERVICE + service) in self.terms


def read(engine: Engine, rows: Sequence[Any]) -> dict[int, Fault]:
    faults = {}
    for gist, _, vectors, stored in rows:
        if _term(_FAULT) in (terms := read_terms(stored)) and len(vectors) % (engine.dimension * 2) == 0:
            passages = unpack(vectors, engine.dimension)
            faults[gist] = Fault(passages[len(passages) - terms.get(_term(_CLUES), 0) :], terms)
    return faults


@dataclass(frozen=True)
class Weighed:
    evidence: float
    # Which of the texts matched best.
    text: int


def weigh(
    engine: Engine,
    texts: Sequence[str],
    vectors: Vectors,
    faults: Mapping[int, Fault],
    rarities: Mapping[int, float],
) -> dict[int, Weighed]:
    """The best match of any text with any clue. A vague clue, such as a monitor's message, matches nothing."""
    if not faults:
        return {}
    clues = np.concatenate([fault.clues for fault in faults.values()])
    likeness = np.where(engine.scale.are_vague(clues), 0, engine.scale.likeness(vectors, clues))
    asked = [{term: rarities.get(term, 1) for term in map(_term, keywords(text))} for text in texts]
    weighed, start = {}, 0
    for gist, fault in faults.items():
        best = likeness[:, start : (start := start + len(fault.clues))].max(axis=1, initial=0)
        found = [
            _causes.evidence(float(each), words, fault.terms) for each, words in zip(best, asked, strict=True)
        ]
        weighed[gist] = Weighed(max(found), found.index(max(found)))
    return weighed


def feedback(
    engine: Engine, texts: Sequence[str], vectors: Vectors, gists: Iterable[int], services: set[str]
) -> dict[int, bool]:
    """By gist, what was last said of it for a like question. All vague ones are alike."""
    select = (
        "SELECT f.id, m.gist_id, f.query, f.helpful FROM memory_feedback f "
        "JOIN memory_memory m ON m.id = f.memory_id WHERE m.gist_id"
    )

    def is_vague(texts: Sequence[str], vectors: Vectors) -> bool:
        return all(engine.scale.are_vague(vectors)) or not particulars(" ".join(texts))

    said = {}
    for _, gist, query, helpful in sorted(rows_by_id(select, gists))[-MOST_FEEDBACK:]:
        lines = [prose(without_services(line, services)) or line for line in query.split("\n")]
        earlier = engine.recurring(lines)
        vague = is_vague(texts, vectors), is_vague(lines, earlier)
        if (
            all(vague)
            if any(vague)
            else engine.scale.likeness(vectors, earlier).max() >= _causes.OF_TWO_LINES
        ):
            said[gist] = bool(helpful)
    return said


def resembling(engine: Engine, lines: Sequence[str], service: str) -> dict[str, Resemblance]:
    """How each remembered fix of a service fits these log lines, by the key of each of its copies."""
    names = names_of(service)
    texts = [prose(without_services(line, names)) or line for line in lines]
    vectors = engine.recurring(texts)
    points = {point for vector in vectors for point in candidates(engine, vector, max(names, key=len))}
    faults = {gist: fault for gist, fault in read(engine, rows_of(points)).items() if fault.has_fix}
    terms = {_term(word) for word in [DOCUMENTS, *keywords(" ".join(texts))]}
    holders = dict(rows_by_id("SELECT id, count FROM memory_term WHERE id", terms))
    rarities = {term: rarity(holders.get(term, 0), holders.get(_term(DOCUMENTS), 1)) for term in terms}
    said, found = feedback(engine, texts, vectors, faults, names), {}
    for gist, each in weigh(engine, texts, vectors, faults, rarities).items():
        score = moved(_causes.score(each.evidence, _causes.OF_TWO_LINES), said.get(gist), is_candidate=False)
        found[gist] = Resemblance(score, each.text, said.get(gist))
    return {
        key: found[gist] for key, gist in Memory.objects.filter(gist__in=found).values_list("key", "gist")
    }
