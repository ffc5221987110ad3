from ailab.core.followers import follower
from ailab.core.models import AuditHead
from ailab.core.storage import keep_reserve
from governance import memories, repairs
from governance.mirrors import writing
from governance.mirrors.snapshots import ModeMirror, ProposalsMirror
from governance.mirrors.trail import TrailMirror
from governance.models import MirrorState


@follower(every=0.6, when_idle=1.5)
def follow_mirrors() -> None:
    with writing():
        head = AuditHead.objects.get().seq
        states = MirrorState.objects.in_bulk()
        for kind in (TrailMirror, ProposalsMirror, ModeMirror):
            (mirror := kind(states.get(kind.name))).follow(head)
            mirror.rotate_if_large()


@follower(every=0.6, when_idle=60)
def remember_commands() -> bool:
    return memories.follow()


follower(every=1, when_idle=5)(repairs.cancel_needless)
follower(every=60)(keep_reserve)
