from ailab.core.models import AuditHead
from ailab.core.process.background import in_background
from ailab.core.storage._faults import keep_reserve
from governance import memories, repairs
from governance.mirrors import writing
from governance.mirrors.snapshots import ModeMirror, ProposalsMirror
from governance.mirrors.trail import TrailMirror
from governance.models import MirrorState


@in_background(every=0.6, when_idle=1.5)
def write_mirrors() -> None:
    with writing():
        head = AuditHead.objects.get().seq
        states = MirrorState.objects.in_bulk()
        for kind in (TrailMirror, ProposalsMirror, ModeMirror):
            (mirror := kind(states.get(kind.name))).follow(head)
            mirror.rotate_if_large()


@in_background(every=0.6, when_idle=60)
def remember_commands() -> bool:
    return memories.catch_up()


in_background(every=1, when_idle=5)(repairs.cancel_needless)
in_background(every=60)(keep_reserve)
