"""Standing approvals: one person's yes to one exact plan, from one proposer, for some hours."""

from datetime import timedelta

from django.db.models import F, QuerySet
from django.utils import timezone

from ailab.core.audit import Event, audit, audited
from ailab.core.errors import Conflict, Invalid, NotFound
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.roles import require
from governance.models import Proposal, Revision, StandingApproval
from governance.policy.verdict import Risk
from modes.actions import write_mode
from modes.queries import guard, read_mode
from modes.rules import Capability, Mode

LONGEST_HOURS = 168


def only_reads(revision: Revision) -> bool:
    """High risk covers scripts, and files that may hold secrets."""
    return revision.plan is not None and not revision.plan.writes and revision.assessed_risk != Risk.HIGH


def in_force() -> QuerySet[StandingApproval]:
    return StandingApproval.objects.filter(revoked_at=None, expires_at__gt=timezone.now()).select_related(
        "proposer", "granted_by"
    )


@audited()
def grant(proposal: Proposal, *, actor: User, hours: int, extend: bool = False) -> StandingApproval:
    """With `extend`, execute is made to last at least as long."""
    require(actor, Permission.DECIDE)
    guard(Capability.APPROVE)
    if not 1 <= hours <= LONGEST_HOURS:
        raise Invalid(f"standing_hours: must be from 1 to {LONGEST_HOURS}.")
    if not only_reads(proposal.latest) or proposal.proposer is None:
        raise Conflict(
            "Only a plan that just reads, and is not of high risk, can stand approved.", code="not_read_only"
        )
    revision, until = proposal.latest, timezone.now() + timedelta(hours=hours)
    # A new grant replaces the one before, so that one revocation ends them all.
    in_force().filter(proposer=proposal.proposer, plan_hash=revision.plan_hash).update(
        expires_at=timezone.now()
    )
    granted = StandingApproval.objects.create(
        proposer=proposal.proposer,
        plan_hash=revision.plan_hash,
        command=revision.command,
        node=proposal.node,
        granted_by=actor,
        expires_at=until,
    )
    record(Event.STANDING_GRANTED, granted, actor)
    if extend and (ends := read_mode().expires_at) and ends < until:
        write_mode(Mode.EXECUTE, actor=actor, ttl=hours * 3600)
    return granted


@audited()
def revoke(standing_id: int, *, actor: User) -> StandingApproval:
    require(actor, Permission.DECIDE)
    if not in_force().filter(pk=standing_id).update(revoked_at=timezone.now()):
        raise NotFound(f"No standing approval {standing_id} is in force.")
    revoked = StandingApproval.objects.get(pk=standing_id)
    record(Event.STANDING_REVOKED, revoked, actor)
    return revoked


def use(proposal: Proposal) -> StandingApproval | None:
    """The standing approval that covers a new proposal now, if there is one."""
    found = in_force().filter(proposer=proposal.proposer, plan_hash=proposal.latest.plan_hash).first()
    if (
        found
        and found.granted_by.may(Permission.DECIDE)
        and only_reads(proposal.latest)
        and read_mode().allows(Capability.APPROVE)
    ):
        StandingApproval.objects.filter(pk=found.pk).update(uses=F("uses") + 1)
        return found
    return None


def record(event: Event, standing: StandingApproval, actor: User) -> None:
    about = {
        "command": standing.command,
        "plan_hash": standing.plan_hash,
        "proposer": standing.proposer.username,
    }
    audit(event, actor=actor, standing=standing.pk, expires_at=standing.expires_at.timestamp(), **about)
