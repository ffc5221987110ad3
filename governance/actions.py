"""What people and agents can do to a proposal. REST and the admin are thin callers of these."""

from dataclasses import asdict
from datetime import timedelta

from django.conf import settings
from django.dispatch import Signal
from django.utils import timezone

from ailab.core import nodes
from ailab.core.audit import Event, audit, audited, canonical
from ailab.core.doorbell import ring
from ailab.core.errors import Conflict, TooLarge, TooMany, Unavailable
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.roles import require
from ailab.core.text import digest, shorten
from governance import node, standing
from governance.admission import Draft, check, readmit, vouch
from governance.lifecycle import add_revision, advance, record, refuse, wrong_status
from governance.models import UNFINISHED, WAITING, IdempotencyKey, Proposal, Status
from governance.policy.parser import MOST_BYTES
from governance.policy.plan import Plan
from governance.policy.verdict import Refusal, Verdict
from governance.queries import pending
from incidents.queries import incident_by_id
from modes.actions import write_mode
from modes.queries import guard, read_mode
from modes.rules import Capability, Mode

MOST_PENDING = 200
REJECTION_LASTS = timedelta(minutes=10)

# Sent in the transaction, with `proposal`.
needs_a_person = Signal()


def propose(draft: Draft, *, actor: User, key: str = "") -> tuple[Proposal, bool]:
    """Store a proposal, pending or refused, and say whether it is new. `key` makes a retry safe."""
    try:
        verdict = check(draft, actor=actor)  # It reads the file system, so it comes before the lock.
        return admit(draft, verdict, actor, key)
    except (Conflict, TooLarge, TooMany, Unavailable) as error:
        command = shorten(draft.command, MOST_BYTES)
        audit(Event.COMMAND_REFUSED, actor=actor, command=command, node=draft.node, reason=str(error))
        raise


@audited()
def admit(draft: Draft, verdict: Verdict, actor: User, key: str) -> tuple[Proposal, bool]:
    request_digest = digest(canonical({name: value for name, value in asdict(draft).items() if value}))
    if key and (used := IdempotencyKey.objects.filter(user=actor, key=key).first()):
        if used.request_digest != request_digest:
            raise Conflict(
                "Idempotency-Key: already used for another request. Send a new key.", code="key_reused"
            )
        return used.proposal, False
    guard(Capability.PROPOSE)
    if draft.incident:
        incident_by_id(draft.incident)
    own = pending().filter(proposer=actor)
    same = own.filter(incident=draft.incident) if draft.incident else own
    twin = verdict.plan and (
        same.filter(revision__plan_hash=verdict.plan.hash).first() or just_rejected(verdict.plan, actor)
    )
    if verdict.allowed and twin is None and own.count() >= MOST_PENDING:
        raise TooMany(f"{actor} has {MOST_PENDING} pending proposals. Cancel some, or wait for decisions.")
    proposal = twin or route(store(draft, verdict, actor))
    if key:
        IdempotencyKey.objects.create(user=actor, key=key, request_digest=request_digest, proposal=proposal)
    return proposal, twin is None


def just_rejected(plan: Plan, actor: User) -> Proposal | None:
    recent = Proposal.objects.whole().filter(
        proposer=actor, status=Status.REJECTED, rejected_at__gt=timezone.now() - REJECTION_LASTS
    )
    if rejected := recent.filter(revisions__plan_hash=plan.hash).first():
        record(Event.COMMAND_REPEATED, rejected, actor=actor)
    return rejected


def route(proposal: Proposal) -> Proposal:
    """To a person, unless one has approved it in advance."""
    if proposal.status != Status.PENDING:
        return proposal
    if covering := standing.use(proposal):
        proposal = decide(
            proposal, covering.granted_by, f"By {covering}", approves=True, standing=covering.pk
        )
        dispatch(proposal)
    else:
        needs_a_person.send(None, proposal=proposal)
    return proposal


def store(draft: Draft, verdict: Verdict, actor: User) -> Proposal:
    plan = verdict.plan
    proposal = Proposal.objects.create(
        status=Status.PENDING if plan else Status.REFUSED,
        node=draft.node,
        reason=draft.reason,
        risk=draft.risk,
        proposer=actor,
        incident_id=draft.incident,
        proposed_by=actor.username,
        expires_at=timezone.now() + timedelta(seconds=settings.AILAB.proposal_ttl) if plan else None,
        decision_reason="" if plan else verdict.reason,
    )
    add_revision(proposal, draft.command, verdict, author=actor)
    risks = {"risk": draft.risk, "assessed_risk": verdict.risk}
    if plan:
        record(
            Event.COMMAND_PROPOSED, proposal, actor=actor, reason=draft.reason, dry_run=plan.dry_run, **risks
        )
    else:
        record(Event.COMMAND_REFUSED, proposal, actor=actor, reason=verdict.reason, **risks)
    return proposal


@audited()
def approve(
    proposal: Proposal, *, actor: User, plan_hash: str = "", reason: str = "", execute_for: int | None = None
) -> Proposal:
    """Approve and dispatch. A plan that no longer passes its checks comes back refused.

    With `execute_for`, the mode is switched for that many seconds, but only if the approval holds.
    """
    require(actor, Permission.DECIDE)
    proposal = Proposal.objects.whole().get(pk=proposal.pk)
    if proposal.proposer_id == actor.pk:
        require(actor, Permission.APPROVE_OWN)
    if proposal.current_status is not Status.PENDING:
        raise wrong_status(proposal, Status.PENDING)
    if (plan_hash or proposal.latest.number > 1) and plan_hash != proposal.latest.plan_hash:
        raise Conflict("plan_hash: not the hash of the current plan. Review it again.", code="plan_changed")
    if execute_for is None:
        guard(Capability.APPROVE)
    try:
        if nodes.is_here(proposal.node):
            node.confinement()
            readmit(proposal)
        else:
            vouch(proposal)
    except Refusal as refusal:
        return refuse(proposal, Status.PENDING, actor=actor, reason=str(refusal))
    if execute_for is not None and not read_mode().allows(Capability.APPROVE):
        why = f"To run: {shorten(proposal.latest.command, 200)}"
        write_mode(Mode.EXECUTE, actor=actor, reason=why, ttl=execute_for)
    proposal = decide(proposal, actor, reason, approves=True)
    dispatch(proposal)
    return proposal


@audited()
def approve_standing(
    proposal: Proposal,
    *,
    actor: User,
    hours: int,
    extend: bool = False,
    plan_hash: str = "",
    reason: str = "",
) -> Proposal:
    """Approve, and allow the same plan from the same proposer for `hours`. Both happen, or neither."""
    proposal = approve(proposal, actor=actor, plan_hash=plan_hash, reason=reason)
    if proposal.status == Status.APPROVED:
        standing.grant(proposal, actor=actor, hours=hours, extend=extend)
    return proposal


@audited()
def reject(proposal: Proposal, *, actor: User, reason: str = "") -> Proposal:
    require(actor, Permission.DECIDE)
    return decide(proposal, actor, reason, approves=False)


def decide(proposal: Proposal, actor: User, reason: str, *, approves: bool, **details: int) -> Proposal:
    status = Status.APPROVED if approves else Status.REJECTED
    decided = {f"{status}_at": timezone.now(), "decided_by": actor.username, "decision_reason": reason}
    proposal = advance(proposal, Status.PENDING, to=status, **decided)
    revision = proposal.latest
    proposal.decisions.create(
        revision=revision,
        plan_hash=revision.plan_hash,
        actor=actor.username,
        approves=approves,
        reason=reason,
    )
    record(
        Event.COMMAND_APPROVED if approves else Event.COMMAND_REJECTED,
        proposal,
        actor=actor,
        reason=reason,
        **details,
    )
    return proposal


def dispatch(proposal: Proposal) -> None:
    ring("governance.tasks.run", proposal.pk, queue=nodes.commands_queue(proposal.node))


@audited()
def cancel(proposal: Proposal, *, actor: User, reason: str = "", only_pending: bool = False) -> Proposal:
    """Withdraw a waiting proposal. A running one is only marked: its runner stops it, and ends it."""
    require(actor, Permission.PROPOSE if proposal.proposer_id == actor.pk else Permission.DECIDE)
    proposal = Proposal.objects.whole().get(pk=proposal.pk)
    wanted = [Status.PENDING] if only_pending else UNFINISHED
    if proposal.current_status not in wanted:
        raise wrong_status(proposal, *wanted)
    if not proposal.cancelled_by:
        status = Status.CANCELLED if proposal.status in WAITING else Status.RUNNING
        why = reason or proposal.decision_reason
        proposal = advance(proposal, *wanted, to=status, cancelled_by=actor.username, decision_reason=why)
        record(Event.COMMAND_CANCELLED, proposal, actor=actor, reason=reason)
    return proposal
