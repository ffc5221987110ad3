"""Reaches a repair's helper: on this machine, or through the link on a joined node."""

from typing import Any

from ailab.core import nodes
from ailab.core.errors import Unavailable
from ailab.core.text.phrases import Phrase
from governance.nodes import questions
from governance.nodes.questions import Unanswered
from machine.helper.protocol import Action, Refused
from machine.helper.repairing import changed_since
from machine.node import own_repairs
from machine.node.repair_lines import line_of
from machine.policy.plan import Plan


def ask_helper(node: str, action: Action, **details: Any) -> Any:
    """Raises Refused, or Unanswered if the link fails. Then the helper may have heard it all the same."""
    if nodes.is_here(node):
        return own_repairs.own_helper().ask(action, **details)
    if not nodes.is_joined(node):
        raise Refused(Phrase("The node {} has been removed.", node))
    try:
        return questions.ask_helper(node, action, details)
    except Unanswered:
        raise
    except Unavailable as error:
        raise Refused(str(error)) from error


def recheck(plan: Plan) -> None:
    """Raises Refused unless the helper would run just this, now, and Unavailable if its node does not say."""
    assert plan.repair
    if nodes.is_here(plan.node):
        own_repairs.recheck(plan)
        return
    line = line_of(plan.repair.name, dict(plan.repair.arguments))
    verdict = questions.plan(plan.node, line, dry_run=plan.dry_run, timeout=plan.timeout)
    if verdict.plan != plan:
        raise Refused(changed_since(plan.repair.name) if verdict.allowed else verdict.reason)
