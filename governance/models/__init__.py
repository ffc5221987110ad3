from governance.models.files import ImportedLine, MirrorState
from governance.models.nodes import Invitation, PlanRequest, Question
from governance.models.proposals import (
    LONGEST_REASON,
    RISKS,
    UNFINISHED,
    WAITING,
    Decision,
    IdempotencyKey,
    Outcome,
    Proposal,
    ProposalQuerySet,
    RepairRun,
    Revision,
    Run,
    Status,
    new_id,
    overdue,
)
from governance.models.standing import StandingApproval

__all__ = [
    "LONGEST_REASON",
    "RISKS",
    "UNFINISHED",
    "WAITING",
    "Decision",
    "IdempotencyKey",
    "ImportedLine",
    "Invitation",
    "MirrorState",
    "Outcome",
    "PlanRequest",
    "Proposal",
    "ProposalQuerySet",
    "Question",
    "RepairRun",
    "Revision",
    "Run",
    "StandingApproval",
    "Status",
    "new_id",
    "overdue",
]
