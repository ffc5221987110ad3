"""Repairs: what a node offers, planning one, seeing it through, and what came of it.

A repair is a proposal whose command is `ailab repair NAME [KEY=VALUE ...]`, so it is decided, edited and
audited like any other.
"""

from governance.repairs._catalogue import (
    Offer,
    catalogue,
    offers_for,
    offers_on,
    offers_to,
    own_catalogue,
    own_menu,
)
from governance.repairs._following import RepairExecution
from governance.repairs._lines import is_repair, line_of
from governance.repairs._outcomes import begin, cancel_needless, concluded, notice_relapses, to_resume
from governance.repairs._planning import name_the_repair, plan_repair, recheck
from governance.repairs._record import Record, count_outcomes, record_of
from governance.repairs._services import checks_of, incident_of, node_of, services_of
from governance.repairs._steps import steps_of

__all__ = [
    "Offer",
    "Record",
    "RepairExecution",
    "begin",
    "cancel_needless",
    "catalogue",
    "checks_of",
    "concluded",
    "count_outcomes",
    "incident_of",
    "is_repair",
    "line_of",
    "name_the_repair",
    "node_of",
    "notice_relapses",
    "offers_for",
    "offers_on",
    "offers_to",
    "own_catalogue",
    "own_menu",
    "plan_repair",
    "recheck",
    "record_of",
    "services_of",
    "steps_of",
    "to_resume",
]
