import shlex

from django import template
from django.db.models import QuerySet

from governance import queries
from governance.models import Proposal

register = template.Library()
register.filter("quoted", shlex.quote)


@register.simple_tag
def pending_proposals() -> QuerySet[Proposal]:
    return queries.pending()
