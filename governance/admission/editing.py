from ailab.core.audit import Event, audited
from ailab.core.errors import AppError, Conflict
from ailab.core.models import User
from ailab.core.permissions import Permission
from ailab.core.roles import require
from ailab.core.text.phrases import Phrase
from governance.admission.checking import Draft, check
from governance.models import Proposal, Status
from governance.proposals.lifecycle import add_revision, advance, record, require_seen, wrong_status
from machine.policy.verdict import Verdict


class EditRefused(AppError):
    status, code = 422, "refused"


def edit(
    proposal: Proposal, *, actor: User, command: str, plan_hash: str = "", revision: int | None = None
) -> Proposal:
    """Replace a pending proposal's command. It is judged as if its proposer had sent it, and still waits.

    With `plan_hash` or `revision`, only if that is still the latest.
    """
    require(actor, Permission.DECIDE)
    proposal = Proposal.objects.whole().get(pk=proposal.pk)
    if proposal.current_status is not Status.PENDING or (plan := proposal.latest.plan) is None:
        raise wrong_status(proposal, Status.PENDING)
    if proposal.proposer is None or not proposal.proposer.may(Permission.PROPOSE):
        raise Conflict(Phrase("{} may no longer propose. Reject this instead.", proposal.proposed_by))
    verdict = check(
        Draft(command, dry_run=plan.dry_run, timeout=plan.timeout, node=proposal.node),
        actor=proposal.proposer,
    )
    if not verdict.allowed:
        record(Event.EDIT_REFUSED, proposal, actor=actor, attempted=command, reason=verdict.reason)
        raise EditRefused(verdict.reason)
    return revise(proposal, actor, command, verdict, plan_hash, revision)


@audited()
def revise(
    proposal: Proposal, actor: User, command: str, verdict: Verdict, plan_hash: str, revision: int | None
) -> Proposal:
    proposal = advance(proposal, Status.PENDING, to=Status.PENDING)
    before = proposal.latest
    require_seen(proposal, plan_hash, revision)
    if (command, verdict.plan) != (before.command, before.plan):
        proposal.original_command = proposal.original_command or before.command
        add_revision(proposal, command, verdict, author=actor)
        record(
            Event.COMMAND_EDITED,
            proposal,
            actor=actor,
            previous_command=before.command,
            previous_plan_hash=before.plan_hash,
        )
    return proposal
