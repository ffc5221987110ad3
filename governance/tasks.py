import threading
from contextlib import suppress
from typing import Any

from celery import shared_task
from celery.signals import worker_ready, worker_shutting_down

from ailab.core import nodes
from ailab.core.errors import AppError
from ailab.core.process.queue import enqueue
from governance.link import membership, watching
from governance.nodes import planning, presence
from governance.repairs import health
from governance.runs import runner
from machine.node import this_node
from machine.node.running import shutting_down
from machine.sandbox.workspace import discard_orphaned_scratch


@shared_task
def run(proposal_id: str) -> None:
    runner.run(proposal_id)


@shared_task
def resume(proposal_id: str) -> None:
    runner.resume(proposal_id)


@shared_task
def sweep() -> None:
    runner.sweep()


@shared_task
def tell_health(node: str = nodes.LOCAL) -> None:
    """Beat's is for the main node, which passes it on to the others."""
    for other in health.waiting_to_hear() if node == nodes.LOCAL else ():
        queue = nodes.chores_queue(nodes.LOCAL if nodes.is_joined(other) else other)
        enqueue("governance.tasks.tell_health", other, queue=queue)
    health.tell(node)


@shared_task
def plan(request_id: str) -> None:
    planning.answer(request_id)


@shared_task
def discard_plan_requests() -> None:
    planning.discard_orphans()
    membership.forget_old_invitations()


@shared_task
def probe(joined_node: str) -> None:
    watching.probe_due(joined_node)


@worker_ready.connect
def warm_up(sender: Any, **kwargs: Any) -> None:
    if not sender.hostname.startswith("commands."):
        return
    threading.Thread(target=presence.keep_announcing, args=[shutting_down], daemon=True).start()
    with suppress(AppError):  # The first command reports it, and so does `ailab doctor`.
        discard_orphaned_scratch(this_node.confinement().account)


@worker_shutting_down.connect
def stop_commands(**kwargs: Any) -> None:
    shutting_down.set()
