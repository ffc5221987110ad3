"""The audit mirror, which is also a witness: it is only appended to, and kept if it disagrees."""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from django.db import IntegrityError
from django.utils import timezone

from ailab.core.audit import SYSTEM, Event, audit, audited
from ailab.core.errors import Conflict
from ailab.core.models import AuditEntry
from ailab.core.storage import files
from ailab.operation.mirrors.base import Mirror, json_line

logger = logging.getLogger(__name__)

BATCH = 2000
STALE_AFTER = timedelta(seconds=10)


def entries_after(seq: int) -> Iterator[AuditEntry]:
    while batch := list(AuditEntry.objects.filter(seq__gt=seq)[:BATCH]):
        yield from batch
        seq = batch[-1].seq


def line_of(entry: AuditEntry) -> bytes:
    try:
        return json_line(entry.record)
    except (ValueError, TypeError):
        # A damaged row is for verification to report, and must not stop the rest.
        return json_line({"seq": entry.seq, "body": entry.body, "hash": entry.hash})


@dataclass(frozen=True)
class Comparison:
    """How far the file agrees with the database, as an entry and as an offset."""

    seq: int = 0
    offset: int = 0
    problem: str = ""


class TrailMirror(Mirror):
    name = "governance_audit.jsonl"

    def follow(self, head: int, *, thorough: bool = False) -> None:
        if thorough or not self.is_untouched or head < self.state.seq:
            self.reconcile()
        elif head > self.state.seq and not self.state.problem:
            self.extend(Comparison(self.state.seq, self.remembered_size))

    @property
    def is_stale(self) -> bool:
        waiting = AuditEntry.objects.filter(seq__gt=self.state.seq).first()
        return waiting is not None and waiting.timestamp < timezone.now() - STALE_AFTER

    def compare(self) -> Comparison:
        seq, offset = self.state.rotated_at, 0
        if self.path.exists():
            entries = entries_after(seq)
            with self.path.open("rb") as file:
                for number, line in enumerate(file, start=seq + 1):
                    entry = next(entries, None)
                    if not line.endswith(b"\n") and not is_whole(line):
                        break
                    if entry is None:
                        return Comparison(problem=f"entry {number} is in {self.name} but not in the database")
                    if line.rstrip(b"\n") + b"\n" != line_of(entry):
                        return Comparison(
                            problem=f"entry {number} differs between {self.name} and the database"
                        )
                    if line.endswith(b"\n"):
                        seq, offset = entry.seq, offset + len(line)
        return Comparison(seq, offset)

    def reconcile(self) -> None:
        found, known, existed = self.compare(), self.state.problem, self.path.exists()
        self.state.problem = found.problem
        if found.problem:
            self.remember(0, self.path.stat())
            if not known:
                logger.error(
                    "The audit mirror is kept as it is: %s. Run `ailab audit verify`.", found.problem
                )
                self.report_divergence()
            return
        torn = existed and self.path.stat().st_size > found.offset
        if torn:
            os.truncate(self.path, found.offset)
        lost = found.seq < self.state.seq or bool(known and not existed)
        damage = "torn last line" if torn else "short" if existed else "missing"
        self.extend(found, healed=damage if torn or lost else "")

    def report_divergence(self) -> None:
        try:
            audit(Event.MIRROR_DIVERGED, actor=SYSTEM, name=self.name, problem=self.state.problem)
        except IntegrityError:
            logger.exception("The audit trail's head is behind its entries")

    def extend(self, agreed: Comparison, *, healed: str = "") -> None:
        seq = agreed.seq

        def lines() -> Iterator[bytes]:
            nonlocal seq
            for entry in entries_after(agreed.seq):
                seq = entry.seq
                yield line_of(entry)

        written = files.append(self.path, lines(), at=agreed.offset)
        self.remember(seq, written, healed=healed)

    @audited()
    def acknowledge(self, *, actor: str, reason: str) -> Path:
        """Accept the database's version. The mirror that disagreed is kept under another name."""
        if not (problem := self.compare().problem):
            raise Conflict("The mirror agrees with the database, so there is nothing to acknowledge.")
        kept = self.set_aside()
        audit(
            Event.MIRROR_ACKNOWLEDGED,
            actor=actor,
            name=self.name,
            problem=problem,
            kept=kept.name,
            reason=reason,
        )
        self.state.problem, self.state.rotated_at = "", 0
        self.extend(Comparison())
        return kept


def is_whole(line: bytes) -> bool:
    """A last line that lacks only its line feed is evidence, not the remains of a crash."""
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
