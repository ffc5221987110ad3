"""Resolves and judges a line on the node that would run it."""

import json
import time
from dataclasses import asdict
from datetime import timedelta

from django.utils import timezone
from pydantic import TypeAdapter

from ailab.core import nodes
from ailab.core.errors import AppError, Unavailable
from ailab.core.process.queue import enqueue
from ailab.core.text.phrases import Phrase, joined, with_facts, with_phrases
from governance.models import PlanRequest, Question
from governance.nodes import questions
from machine.node.this_node import plan_here
from machine.policy.verdict import Verdict

PATIENCE, QUEUE_AGAIN_AFTER = 5, 2
VERDICT = TypeAdapter(Verdict)


def plan_on(name: str, line: str, *, dry_run: bool, timeout: int) -> Verdict:
    """For another machine this waits, so call it outside any transaction."""
    if nodes.is_here(name):
        return plan_here(line, dry_run=dry_run, timeout=timeout)
    if name not in (known := nodes.names()):
        return Verdict(Phrase("There is no node called `{}`. The nodes are: {}.", name, ", ".join(known)))
    if nodes.is_joined(name):
        return questions.plan(name, line, dry_run=dry_run, timeout=timeout)
    request = PlanRequest.objects.create(node=name, line=line, dry_run=dry_run, timeout=timeout)
    row, deadline, queue_at = PlanRequest.objects.filter(pk=request.pk), time.monotonic() + PATIENCE, 0.0
    while time.monotonic() < deadline and not (request.verdict or request.error):
        if time.monotonic() > queue_at:
            enqueue("governance.tasks.plan", str(request.pk), queue=nodes.chores_queue(name))
            queue_at = time.monotonic() + QUEUE_AGAIN_AFTER
        time.sleep(0.02)
        request = row.get()
    row.delete()
    if request.verdict:
        return VERDICT.validate_python(with_phrases(json.loads(request.verdict)))
    if request.error:
        raise Unavailable(f"The node {name} cannot plan. {request.error}", code="node_misconfigured")
    silence = Phrase("The node {} did not answer in {} s.", name, PATIENCE)
    raise Unavailable(
        joined(silence, Phrase("Start `ailab worker --node {}` there.", name)), code="node_unavailable"
    )


def answer(request_id: str) -> None:
    row = PlanRequest.objects.filter(pk=request_id)
    if (request := row.first()) is None or not nodes.is_here(request.node):
        return
    try:
        verdict = plan_on(request.node, request.line, dry_run=request.dry_run, timeout=request.timeout)
        row.update(verdict=json.dumps(with_facts(asdict(verdict))))
    except AppError as error:
        row.update(error=str(error))


def discard_orphans() -> None:
    """Those whose asker died while it waited."""
    for model in (PlanRequest, Question):
        model.objects.filter(created_at__lt=timezone.now() - timedelta(minutes=5)).delete()
