"""The mirrors that hold current state, and are simply rebuilt when they are not as they were left."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from django.db.models.functions import Substr

from ailab.core.audit import SYSTEM, Event
from ailab.core.models import AuditEntry
from ailab.core.storage import files
from ailab.operation.mirrors.base import Mirror, json_line
from governance.api.serializers import ProposalSerializer
from governance.models import Proposal, ProposalQuerySet
from governance.proposals.memories import KEY
from memory.models import Memory
from modes.api import ModeSerializer
from modes.queries import read_mode

_ID = re.compile(rb'\{"id": "([^"]+)"')


def lines(proposals: Iterable[Proposal]) -> Iterator[bytes]:
    serializer = ProposalSerializer(context={"sees_files": True})
    return (json_line(serializer.to_representation(proposal)) for proposal in proposals)


class Snapshot(Mirror):
    def rebuild(self, content: Iterable[bytes], seq: int) -> None:
        damage = ""
        if not self.state.fingerprint:
            if self.path.exists():
                self.set_aside()  # Somebody else's file, such as the predecessor's.
        elif not self.is_untouched:
            damage = "changed" if self.path.exists() else "missing"
        self.remember(seq, files.replace(self.path, content), healed=damage)


class ProposalsMirror(Snapshot):
    name = "command_proposals.jsonl"

    def follow(self, head: int) -> None:
        if self.is_untouched and head == self.state.seq:
            return
        entries = AuditEntry.objects.filter(seq__gt=self.state.seq, seq__lte=head)
        has_deleted = entries.filter(event_type__in=[Event.PRUNED, Event.MEMORY_FORGOTTEN]).exists()
        if has_deleted:
            for earlier in self.rotated():
                files.replace(earlier, _anew(earlier))
        if not self.is_untouched or head < self.state.seq:
            self.rebuild(lines(_mirrored().iterator(chunk_size=200)), head)
            return
        if has_deleted:
            self.remember(self.state.seq, files.replace(self.path, _anew(self.path)))
        news = lines(_mirrored().filter(pk__in=entries.values("proposal")).iterator(chunk_size=200))
        self.remember(head, files.append(self.path, news, at=self.remembered_size))


def _mirrored() -> ProposalQuerySet:
    forgotten = Memory.objects.filter(writer=SYSTEM, key__startswith=KEY, forgotten_at__isnull=False)
    ids = forgotten.annotate(proposal=Substr("key", len(KEY) + 1)).values("proposal")
    return Proposal.objects.whole().exclude(pk__in=ids).order_by("created_at")


def _anew(path: Path) -> Iterator[bytes]:
    """Its proposals as they are now, without what has been pruned or forgotten."""
    with path.open("rb") as file:
        ids = iter(dict.fromkeys(found[1].decode() for line in file if (found := _ID.match(line))))
    while batch := list(islice(ids, 200)):
        yield from lines(_mirrored().filter(pk__in=batch))


class ModeMirror(Snapshot):
    name = "current_mode.json"

    def follow(self, head: int) -> None:
        # By content, since the mode can expire without any entry being written.
        content = json_line(ModeSerializer(read_mode()).data)
        if not self.is_untouched or self.path.read_bytes() != content:
            self.rebuild([content], head)
