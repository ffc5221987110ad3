"""Checks the audit trail's hash chain, and the mirror against it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

from ailab.core.errors import Conflict
from ailab.core.models import GENESIS, AuditEntry, AuditHead
from ailab.core.text.cleaning import digest
from ailab.operation.mirrors import writing
from ailab.operation.mirrors.trail import TrailMirror, entries_after


class Broken(Conflict):
    code = "audit_broken"


@dataclass(frozen=True)
class Verified:
    entries: int
    head: str


def verify(known_hash: str = "") -> Verified:
    """Raise Broken at the first bad entry. `known_hash` is an earlier head, kept somewhere else."""
    verify_chain(known_hash)
    with writing():
        mirror = TrailMirror()
        mirror.follow(AuditHead.objects.get().seq, thorough=True)
        if mirror.state.problem:
            fix = "Once you know why, `ailab audit acknowledge` sets the mirror aside."
            raise Broken(f"Bad audit trail: {mirror.state.problem}. {fix}")
        head = AuditHead.objects.get()
        mirror.follow(head.seq)
    return Verified(head.seq, head.hash)


def verify_chain(known_hash: str = "") -> None:
    head = AuditHead.objects.first() or AuditHead()
    seq, previous, known = 0, GENESIS, known_hash in ("", GENESIS)
    for entry in entries_after(0):
        if flaw := flaw_in(entry, seq + 1, previous):
            raise Broken(f"Bad audit trail: entry {seq + 1} {flaw}.")
        if entry.seq == head.seq and entry.hash != head.hash:
            raise Broken(f"Bad audit trail: entry {entry.seq} is not the one that the head recorded.")
        seq, previous, known = entry.seq, entry.hash, known or entry.hash == known_hash
    if seq < head.seq:
        raise Broken(f"Bad audit trail: entry {seq + 1} is missing, and the trail should reach {head.seq}.")
    # Read again, because entries may have been appended meanwhile.
    if seq > (recorded := (AuditHead.objects.first() or AuditHead()).seq):
        raise Broken(f"Bad audit trail: entry {recorded + 1} lies beyond the head.")
    if not known:
        raise Broken(
            f"Bad audit trail: no entry has the hash {known_hash}, so it was rolled back or rewritten."
        )


def flaw_in(entry: AuditEntry, seq: int, previous: str) -> str | None:
    if entry.seq != seq:
        return "is missing"
    if digest(entry.body) != entry.hash:
        return "does not match its hash"
    try:
        body = json.loads(entry.body)
        if (body["seq"], body["prev_hash"]) != (seq, previous):
            return "does not follow from the entry before it"
        said = (body["event_type"], body["actor"], body["payload"].get("id", ""))
        when = datetime.fromtimestamp(body["timestamp"], UTC)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return "is not a readable entry"
    if said != (entry.event_type, entry.actor, entry.proposal) or when != entry.timestamp:
        return "has columns that differ from its hashed body"
    return None
