import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from rest_framework.exceptions import ValidationError

from ailab.core.audit import audited
from ailab.core.errors import Invalid
from ailab.core.rest.errors import sentences
from ailab.core.storage.database import giving_way
from ailab.core.text.cleaning import digest
from ailab.core.text.records import BadRecord, Record, read_records
from ailab.operation.importing.kinds import KINDS, Kind
from governance.models import ImportedLine

BATCH = 100


def files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        found = [
            file
            for file in sorted(path.iterdir())
            if file.is_file() and kind_by_name(file) and not file.name.startswith(".")
        ]
        if not found:
            raise Invalid(f"{path} holds none of: {', '.join(kind.name for kind in KINDS)}.")
        yield from found


def kind_by_name(path: Path) -> Kind | None:
    name = path.name.lower().replace("-", "_").replace(" ", "_")
    return next((kind for kind in KINDS if kind.name in name), None)


def kind_by_fields(record: Record) -> Kind | None:
    names = {name.strip().lower() for name in record.fields}
    return next((kind for kind in KINDS if names.intersection(kind.telltales)), None)


@dataclass
class FileImport:
    """Reads one file in batches, so its size does not matter, and an interrupted import can be repeated."""

    path: Path
    complain: Callable[[str], object]
    dry_run: bool = False
    kind: Kind | None = None
    tally: Counter[str] = field(default_factory=Counter)

    def run(self) -> Iterator[int]:
        """Yields the number of records in each finished batch."""
        lines = self.fingerprinted(self.valid_lines())
        while batch := list(islice(lines, BATCH)):
            with giving_way():
                self.store(distinct := dict(batch))
            self.tally["known"] += len(batch) - len(distinct)
            yield len(batch)

    def bad(self, line: int, cause: str) -> None:
        self.tally["bad"] += 1
        self.complain(f"{self.path}:{line}: {cause}")

    def valid_lines(self) -> Iterator[dict[str, Any]]:
        self.kind, form = kind_by_name(self.path), None
        for record in read_records(self.path):
            if isinstance(record, BadRecord):
                self.bad(record.line, record.cause)
                continue
            if (kind := self.kind or kind_by_fields(record)) is None:
                self.bad(record.line, f"not a line of {', '.join(kind.name for kind in KINDS)}.")
                continue
            self.kind, form = kind, form or kind.form()
            try:
                yield form.run_validation(record.fields)
            except ValidationError as error:
                self.bad(record.line, " ".join(sentences(error.detail)))

    def fingerprinted(self, lines: Iterable[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
        """By meaning, not by spelling. Equal lines within one instant are separate happenings."""
        instant, repeats = None, Counter[str]()
        for line in lines:
            assert self.kind
            content = json.dumps(
                [self.kind.name, line], sort_keys=True, default=lambda moment: round(moment.timestamp(), 3)
            )
            if "timestamp" not in line or line["timestamp"] != instant:
                instant, repeats = line.get("timestamp"), Counter()
            repeats[name := digest(content)] += 1
            yield digest(f"{name} {repeats[name]}"), line

    @audited()
    def store(self, batch: dict[str, dict[str, Any]]) -> None:
        assert self.kind
        known = set(ImportedLine.objects.filter(pk__in=batch).values_list("pk", flat=True))
        new = {name: line for name, line in batch.items() if name not in known}
        self.tally.update(new=len(new), known=len(known))
        if new and not self.dry_run:
            self.kind.store(list(new.values()))
            ImportedLine.objects.bulk_create(ImportedLine(name) for name in new)
