"""Every node at a glance, for the Nodes page and `ailab node list`."""

from dataclasses import dataclass

from django.utils import timezone

from ailab.core import nodes
from ailab.core.models import JoinedNode, Node
from governance.models import Invitation


@dataclass(frozen=True)
class Member:
    name: str
    # main, worker, joined or invited.
    kind: str
    # None until it has described itself.
    about: Node | None

    @property
    def state(self) -> str:
        if self.about is None:
            return "invited" if self.kind == "invited" else "not started"
        return "online" if self.about.online else "away"


def members() -> list[Member]:
    """The main machine first."""
    described, joined = Node.objects.in_bulk(), set(JoinedNode.objects.values_list("name", flat=True))
    invited = Invitation.objects.filter(is_used=False, expires_at__gt=timezone.now())
    kinds = {
        **dict.fromkeys(invited.values_list("name", flat=True), "invited"),
        **dict.fromkeys(described, "worker"),
        **dict.fromkeys(joined, "joined"),
        nodes.LOCAL: "main",
    }
    ordered = sorted(kinds, key=lambda name: (name != nodes.LOCAL, name))
    return [Member(name, kinds[name], described.get(name)) for name in ordered]
