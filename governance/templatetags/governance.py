import shlex

from django import template
from django.db.models import QuerySet

from governance import queries
from governance.models import Proposal
from governance.proposals.outline import Outline
from machine.policy.plan import Plan

register = template.Library()
register.filter("quoted", shlex.quote)


@register.simple_tag
def plan_outline(plan: Plan) -> Outline:
    return Outline(plan)


@register.filter
def as_lines(command: str) -> str:
    """As the parser reads it, which takes a line end from Windows for an ordinary one."""
    return command.replace("\r\n", "\n")


@register.simple_tag
def pending_proposals() -> QuerySet[Proposal]:
    return queries.pending()
