"""The mirrors that hold current state, and are simply rebuilt when they are not as they were left."""

from collections.abc import Iterable, Iterator

from ailab.core import files
from ailab.core.models import AuditEntry
from governance.mirrors.base import Mirror, json_line
from governance.models import Proposal
from governance.serializers import ProposalSerializer
from modes.api import ModeSerializer
from modes.queries import read_mode


def lines(proposals: Iterable[Proposal]) -> Iterator[bytes]:
    serializer = ProposalSerializer(context={"sees_files": True})
    return (json_line(serializer.to_representation(proposal)) for proposal in proposals)


class Snapshot(Mirror):
    def rebuild(self, content: Iterable[bytes], seq: int) -> None:
        damage = "changed" if self.path.exists() else "missing"
        is_first, is_untouched = not self.state.fingerprint, self.is_untouched
        if is_first and self.path.exists():
            self.set_aside()  # Somebody else's file, such as the predecessor's.
        files.replace(self.path, content)
        self.remember(seq)
        if not (is_first or is_untouched):
            self.report_healing(damage)


class ProposalsMirror(Snapshot):
    name = "command_proposals.jsonl"

    def follow(self, head: int) -> None:
        proposals = Proposal.objects.whole().order_by("created_at")
        if not self.is_untouched or head < self.state.seq:
            self.rebuild(lines(proposals.iterator(chunk_size=200)), head)
        elif head > self.state.seq:
            changed = AuditEntry.objects.filter(seq__gt=self.state.seq, seq__lte=head).values("proposal")
            with self.path.open("ab") as file:
                files.append(file, lines(proposals.filter(pk__in=changed).iterator(chunk_size=200)))
            self.remember(head)


class ModeMirror(Snapshot):
    name = "current_mode.json"

    def follow(self, head: int) -> None:
        # By content, since the mode can expire without any entry being written.
        content = json_line(ModeSerializer(read_mode()).data)
        if not self.is_untouched or self.path.read_bytes() != content:
            self.rebuild([content], head)
