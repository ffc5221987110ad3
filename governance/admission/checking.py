"""The checks that a plan passes when it is proposed, when it is approved and when it is run."""

from dataclasses import dataclass, replace

from ailab.core.errors import TooLarge
from ailab.core.models import ExecutionProfile, User
from ailab.core.nodes import LOCAL
from ailab.core.permissions import Permission
from ailab.core.roles import require
from ailab.core.text.phrases import Phrase, joined
from governance.models import Proposal
from governance.nodes.planning import plan_on
from governance.repairs import helper
from machine.helper.protocol import Refused
from machine.node.running import AGAIN, recheck_here
from machine.policy.effects import Effects
from machine.policy.judge import Access
from machine.policy.parser import MOST_BYTES
from machine.policy.plan import Plan
from machine.policy.verdict import Problem, Refusal, Risk, Verdict

DEFAULT_TIMEOUT = 30


@dataclass(frozen=True)
class Draft:
    """What a proposer asks for."""

    command: str
    reason: str = ""
    risk: str = Risk.LOW
    dry_run: bool = False
    timeout: int | None = None
    node: str = LOCAL
    incident: int | None = None
    is_evidence: bool = False


def check(draft: Draft, *, actor: User) -> Verdict:
    """The verdict of the policy and of the actor's profile. Stores and runs nothing."""
    require(actor, Permission.PROPOSE)
    if len(draft.command.encode(errors="replace")) > MOST_BYTES:
        raise TooLarge(
            Phrase("command: longer than {} KiB. Split it into several proposals.", MOST_BYTES // 1024)
        )
    profile = actor.execution_profile
    timeout = draft.timeout or min(DEFAULT_TIMEOUT, profile.max_timeout)
    verdict = plan_on(draft.node, draft.command, dry_run=draft.dry_run, timeout=timeout)
    try:
        check_profile(profile, verdict.plan)
    except Refusal as refusal:
        verdict = replace(verdict, reason=str(refusal), plan=None, problems=(), suggestion=None)
    if verdict.allowed or verdict.problems:
        return verdict
    return replace(verdict, problems=(Problem(None, verdict.reason),))


def check_profile(profile: ExecutionProfile, plan: Plan | None) -> None:
    def refusal(cause: Phrase, *fixes: Phrase) -> Refusal:
        under = Phrase("is refused by the proposer's profile, {}, which {}", profile, cause)
        return Refusal("", under, joined(*fixes))

    change, no_writes = Phrase("An admin can change the profile."), Phrase("allows no writes")
    if not profile.allow_shell:
        raise refusal(Phrase("allows no commands"), change)
    if plan and plan.writes and not plan.dry_run and not profile.allow_write:
        raise refusal(no_writes, Phrase("Leave the write out, or use a dry run."), change)
    if plan and plan.repair and not plan.dry_run and not profile.allow_write:
        raise refusal(no_writes, Phrase("A repair counts as one."), change)
    # A repair's time is for the machine's owner to limit.
    if plan and not plan.repair and plan.timeout > profile.max_timeout:
        limit = Phrase("allows {} seconds at most", profile.max_timeout)
        raise refusal(limit, Phrase("Ask for a shorter timeout."))


def recheck(proposal: Proposal) -> Plan:
    """Check a stored plan against its hash and today's proposer, or raise Refusal. Any process can."""
    try:
        plan = proposal.latest.plan
    except ValueError:
        plan = None
    seen = {proposal.latest.plan_hash, *proposal.decisions.values_list("plan_hash", flat=True)}
    if plan is None or seen != {plan.hash}:
        raise Refusal("", "has a stored plan that does not match its hash", AGAIN)
    proposer = User.objects.select_related("profile").filter(pk=proposal.proposer_id or 0).first()
    if proposer is None or not proposer.may(Permission.PROPOSE):
        raise Refusal("", Phrase("came from {}, who may no longer propose", proposal.proposed_by), AGAIN)
    check_profile(proposer.execution_profile, plan)
    return plan


def recheck_on_node(proposal: Proposal) -> tuple[Plan, list[Access]]:
    """The same, and against today's policy and files, which only the plan's own node can.

    A stale mount can block this for good, so call it outside any transaction.
    """
    plan = recheck(proposal)
    if plan.repair:
        try:
            helper.recheck(plan)
        except Refused as refusal:
            raise Refusal(plan.repair.name, "cannot run now", str(refusal)) from None
        return plan, []
    return plan, recheck_here(plan, (proposal.latest.effects or Effects()).overwrites)
