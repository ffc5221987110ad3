"""The nodes' names and queues, which every app needs. What a node does is in `governance.nodes`."""

import socket
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from ailab.core.errors import Conflict
from ailab.core.models import JoinedNode, Node

LOCAL = "local"
# A joined node's `machine` begins with this.
JOINED = "joined:"
LOOPBACK = {"127.0.0.1", "localhost", "::1"}
HEARTBEAT = 5


def this_machine() -> str:
    return f"{socket.gethostname()}:{settings.AILAB.home}"


def chores_queue(node: str) -> str:
    """Planning, probes and sweeps never wait behind a command, nor a command behind them."""
    return "chores" if node == LOCAL else f"chores.{node}"


def commands_queue(node: str) -> str:
    return f"commands.{node}"


def is_here(name: str) -> bool:
    """Whether this process sees the files and the policy of that node's worker."""
    return (
        name == settings.AILAB.node
        and not Node.objects.filter(name=name).exclude(machine=this_machine()).exists()
    )


def is_away(name: str) -> bool:
    return Node.objects.filter(name=name, heartbeat_at__lt=timezone.now() - Node.AWAY_AFTER).exists()


def clock_lead(name: str) -> timedelta:
    return timedelta(seconds=Node.objects.filter(name=name).values_list("clock_lead", flat=True).first() or 0)


def names() -> list[str]:
    known = Node.objects.order_by().values_list("name", flat=True)
    return sorted({LOCAL, *known.union(JoinedNode.objects.order_by().values_list("name"))})


def joined_names() -> list[str]:
    return list(JoinedNode.objects.values_list("name", flat=True))


def is_joined(name: str) -> bool:
    return name != LOCAL and JoinedNode.objects.filter(name=name).exists()


def refuse_double(name: str) -> None:
    if is_joined(name):
        raise Conflict(
            f"A node has joined as {name}. Choose another --node, or run `ailab node remove {name}`."
        )
    other = Node.objects.filter(name=name).exclude(machine=this_machine()).first()
    if other and other.online:
        raise Conflict(f"The node {name} is served from {other.machine} already. Choose another --node.")
