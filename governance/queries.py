import time

from django.db.models import QuerySet

from ailab.core.errors import NotFound
from ailab.core.models import User
from ailab.core.permissions import Permission
from governance.models import UNFINISHED, Proposal, ProposalQuerySet, Status

FIRST_PAUSE, LONGEST_PAUSE = 0.004, 0.2


def proposals_for(reader: User) -> ProposalQuerySet:
    proposals = Proposal.objects.whole()
    return proposals if reader.may(Permission.READ_COMMANDS) else proposals.filter(proposer=reader)


def proposal_for(reader: User, proposal_id: str) -> Proposal:
    """Another agent's proposal is not found, rather than forbidden, so ids reveal nothing."""
    if proposal := proposals_for(reader).filter(pk=proposal_id).first():
        return proposal
    raise NotFound(f"There is no proposal {proposal_id!r} that {reader} can read.")


def pending() -> QuerySet[Proposal]:
    return Proposal.objects.whole().in_status(Status.PENDING)


def wait_for_end(proposal: Proposal, seconds: float) -> Proposal:
    """The proposal once it has ended, or as it is after `seconds`. Polls fast at first, then gently."""
    deadline, pause = time.monotonic() + seconds, FIRST_PAUSE
    unfinished = Proposal.objects.filter(pk=proposal.pk).in_status(*UNFINISHED)
    while (left := deadline - time.monotonic()) > 0 and unfinished.exists():
        time.sleep(min(pause, left))
        pause = min(pause * 1.15, LONGEST_PAUSE)
    return Proposal.objects.whole().get(pk=proposal.pk)
