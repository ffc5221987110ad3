"""Measures the gated recall against labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ailab.core.errors import Invalid
from ailab.core.text.records import BadRecord, read_records
from ailab.core.text.times import parse_time
from memory.models import Memory
from memory.queries import recall
from memory.recall.decision import Profile
from memory.values import Item


@dataclass(frozen=True)
class Question:
    text: str
    relevant: frozenset[str]


def rows(path: Path, *required: str) -> Iterator[dict[str, Any]]:
    for record in read_records(path):
        if isinstance(record, BadRecord):
            raise Invalid(f"{path}:{record.line}: {record.cause}")
        if missing := [name for name in required if record.fields.get(name) in (None, "", [])]:
            raise Invalid(f"{path}:{record.line}: needs {' and '.join(missing)}.")
        yield record.fields


def read_documents(path: Path) -> list[Item]:
    try:
        return [
            Item(
                str(row["id"]),
                str(row["text"]),
                timestamp=parse_time(row["timestamp"]) if row.get("timestamp") else None,
            )
            for row in rows(path, "id", "text")
        ]
    except ValueError as error:
        raise Invalid(f"{path}: timestamp: {error}") from error


def read_questions(path: Path, documents: Sequence[Item]) -> list[Question]:
    questions, known = [], {document.key for document in documents}
    for row in rows(path, "query", "relevant"):
        relevant = frozenset(
            map(str, row["relevant"] if isinstance(row["relevant"], list) else [row["relevant"]])
        )
        if unknown := relevant - known:
            raise Invalid(f"{path}: no document has the id {min(unknown)!r}.")
        questions.append(Question(str(row["query"]), relevant))
    if not questions:
        raise Invalid(f"{path} has no queries.")
    return questions


def is_useful(question: Question, profile: Profile) -> bool:
    """Whether a right document, or a copy of one, is injected."""
    injected = Memory.objects.filter(key__in=[hit.key for hit in recall(question.text, profile).memories])
    return Memory.objects.filter(key__in=question.relevant, gist__in=injected.values("gist")).exists()
