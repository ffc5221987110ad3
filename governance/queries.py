import socket
import time

from django.db.models import QuerySet

from ailab.core.errors import NotFound
from ailab.core.models import User
from ailab.core.permissions import Permission
from governance.models import UNFINISHED, Proposal, ProposalQuerySet, Revision, Status
from governance.node import LOCAL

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


def earlier_like(proposal: Proposal) -> QuerySet[Proposal]:
    revisions = Revision.objects.filter(command_digest=proposal.latest.command_digest).exclude(
        proposal=proposal
    )
    latest = list(revisions.order_by("-pk").values_list("pk", flat=True)[:5])
    return Proposal.objects.whole().filter(revision__in=latest)


def host_of(proposal: Proposal) -> str:
    return proposal.result.host if proposal.result else socket.gethostname()


def worker_for(name: str) -> str | None:
    """The node that runs commands on the machine of that name. Never another in its place."""
    here = socket.gethostname().lower()
    return LOCAL if name in (LOCAL, here, here.partition(".")[0]) else None
