"""Repairs: what a node offers, seeing one through, and what came of it.

A repair is a proposal whose command is `ailab repair NAME [KEY=VALUE ...]`, so it is decided, edited and
audited like any other.
"""

from governance.repairs.catalogue import (
    Offer,
    announced_by,
    catalogue,
    offers_for,
    offers_on,
    offers_to,
    own_catalogue,
)
from governance.repairs.following import RepairExecution
from governance.repairs.helper import recheck
from governance.repairs.outcomes import (
    begin,
    cancel_needless,
    conclude,
    concluded,
    notice_relapses,
    to_resume,
)
from governance.repairs.record import Record, count_outcomes, record_of
from governance.repairs.services import checks_of, incident_of, node_of, services_of
from governance.repairs.steps import steps_of
from machine.node.repair_lines import is_repair, line_of

__all__ = [
    "Offer",
    "Record",
    "RepairExecution",
    "announced_by",
    "begin",
    "cancel_needless",
    "catalogue",
    "checks_of",
    "conclude",
    "concluded",
    "count_outcomes",
    "incident_of",
    "is_repair",
    "line_of",
    "node_of",
    "notice_relapses",
    "offers_for",
    "offers_on",
    "offers_to",
    "own_catalogue",
    "recheck",
    "record_of",
    "services_of",
    "steps_of",
    "to_resume",
]
