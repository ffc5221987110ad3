"""The moves that every change to a proposal is made of."""

from dataclasses import asdict
from typing import Any

from django.conf import settings

from ailab.core.audit import Event, audit
from ailab.core.errors import Conflict
from ailab.core.models import User
from ailab.core.text.phrases import with_facts
from governance.models import Proposal, Status
from governance.queries import confinement_of
from machine.policy.verdict import Verdict


def advance(proposal: Proposal, *sources: Status, to: Status, **fields: Any) -> Proposal:
    """Claim a change of status. Of several callers who try at once, one wins."""
    row = Proposal.objects.filter(pk=proposal.pk)
    claimable = row.filter(status__in=sources) if to is Status.EXPIRED else row.in_status(*sources)
    claimed = claimable.update(status=to, **with_facts(fields))
    current = row.whole().get()
    if not claimed:
        raise wrong_status(current, *sources)
    return current


def wrong_status(proposal: Proposal, *wanted: Status) -> Conflict:
    message = f"This proposal is {proposal.current_status}, not {' or '.join(wanted)}."
    return Conflict(message, code="wrong_status")


def record(event: Event, proposal: Proposal, *, actor: User | str, **details: Any) -> None:
    revision = proposal.latest
    about = {"command": revision.command, "plan_hash": revision.plan_hash, "node": proposal.node}
    if proposal.node != settings.AILAB.node:  # This process's own rules are not the ones that apply.
        about |= {"policy_version": revision.policy_version, "confinement": confinement_of(proposal)}
    audit(event, actor=actor, proposal=proposal.pk, status=proposal.status, **about, **details)


def refuse(proposal: Proposal, source: Status, *, actor: User | str, reason: str) -> Proposal:
    proposal = advance(proposal, source, to=Status.REFUSED, decision_reason=reason)
    record(Event.COMMAND_REFUSED, proposal, actor=actor, reason=reason)
    return proposal


def add_revision(proposal: Proposal, command: str, verdict: Verdict, *, author: User) -> None:
    plan = verdict.plan
    proposal.revision = proposal.revisions.create(
        number=proposal.revision.number + 1 if proposal.revision else 1,
        author=author.username,
        command=command,
        plan_json=plan.to_json() if plan else "",
        plan_hash=plan.hash if plan else "",
        assessed_risk=verdict.risk,
        assessment=verdict.reason,
        policy_version=verdict.policy_version,
        effects_json=asdict(verdict.effects) if plan and verdict.effects else None,
        problems=[asdict(problem) for problem in verdict.problems],
        suggestion=verdict.suggestion or "",
    )
    proposal.save(update_fields=["revision", "original_command"])


def require_seen(proposal: Proposal, plan_hash: str, revision: int | None) -> None:
    """An edit may keep the plan's hash, so only the revision's number says that it has been seen."""
    if plan_hash not in ("", proposal.latest.plan_hash):
        raise Conflict("plan_hash: not the hash of the current plan. Review it again.", code="plan_changed")
    if revision not in (None, proposal.latest.number):
        raise Conflict("revision: it has been edited since. Review it again.", code="plan_changed")
