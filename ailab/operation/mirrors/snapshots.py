"""The mirrors that hold current state, and are simply rebuilt when they are not as they were left."""

from collections.abc import Iterable, Iterator

from ailab.core.models import AuditEntry
from ailab.core.storage import files
from ailab.operation.mirrors.base import Mirror, json_line
from governance.api.serializers import ProposalSerializer
from governance.models import Proposal
from modes.api import ModeSerializer
from modes.queries import read_mode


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
        proposals = Proposal.objects.whole().order_by("created_at")
        if not self.is_untouched or head < self.state.seq:
            self.rebuild(lines(proposals.iterator(chunk_size=200)), head)
        elif head > self.state.seq:
            changed = AuditEntry.objects.filter(seq__gt=self.state.seq, seq__lte=head).values("proposal")
            news = lines(proposals.filter(pk__in=changed).iterator(chunk_size=200))
            self.remember(head, files.append(self.path, news, at=self.remembered_size))


class ModeMirror(Snapshot):
    name = "current_mode.json"

    def follow(self, head: int) -> None:
        # By content, since the mode can expire without any entry being written.
        content = json_line(ModeSerializer(read_mode()).data)
        if not self.is_untouched or self.path.read_bytes() != content:
            self.rebuild([content], head)
