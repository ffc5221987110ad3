"""When an incident opens, proposes the diagnostic commands and the repairs of the runbook that applies to it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from operator import call
from typing import Any

from django.utils import timezone

from ailab.assistant.content import runbooks
from ailab.assistant.models import Triage
from ailab.assistant.values import CuratedItem
from ailab.core.errors import AppError, Conflict, Forbidden, Invalid, Unavailable
from ailab.core.storage.database import giving_way
from ailab.core.text.cleaning import fold
from ailab.core.text.phrases import Phrase
from governance.actions import cancel, propose
from governance.admission import Draft
from governance.models import Status
from governance.queries import TRIAGE, pending, triage_user, worker_for
from incidents.models import Event, Incident
from machine.node.repair_lines import is_repair

MOST_COMMANDS = 10
# With a node that is running, and too busy to plan.
PATIENCE = timedelta(minutes=1)
PLACEHOLDER = re.compile(r"\{(node|service)\}")
# No space, quote, slash or wildcard, and no leading dash: it can be neither an option, a path nor two words.
ONE_ARGUMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,99}")


def specificity(runbook: CuratedItem, event: Event) -> int:
    """A rule is an event type, or `*`, and then words that the service or the message must all hold."""
    text = fold(f"{event.service} {event.node} {event.message}")
    words = {*re.findall(r"[^\W_]+", text), *text.split()}
    rules = filter(None, (fold(rule).split() for rule in runbook.events))
    return max(
        (len(rule) for rule in rules if rule[0] in (event.event_type, "*") and words.issuperset(rule[1:])),
        default=0,
    )


def notice(incident: Incident, event: Event, once: Callable[..., Any] = call, **kwargs: Any) -> None:
    """In the event's transaction. Planning needs the node, so it comes later."""
    if incident.count > 1 and Triage.objects.filter(incident=incident).exists():
        return
    if best := runbook_for(event, [each for each in once(runbooks.items) if each.commands]):
        Triage.objects.create(incident=incident, runbook=best.title, commands=best.commands[:MOST_COMMANDS])


def runbook_for(event: Event, among: Sequence[CuratedItem]) -> CuratedItem | None:
    """The user's own before any starter, unless it is for every event. Then the most specific."""
    scores = {runbook: score for runbook in among if (score := specificity(runbook, event))}

    def rank(runbook: CuratedItem) -> tuple[bool, int, bool]:
        is_own = not runbooks.is_starter(runbook)
        return is_own and runbook.events != ("*",), scores[runbook], is_own

    return max(scores, key=rank, default=None)


def fill(template: str, node: str, service: str) -> str:
    def value(match: re.Match[str]) -> str:
        text = {"node": node, "service": service}[match[1]]
        if not ONE_ARGUMENT.fullmatch(text):
            raise Invalid(f"The incident's {match[1]} is not a plain name, so it was not put into a command.")
        return text

    return PLACEHOLDER.sub(value, template)


def run_waiting() -> None:
    for triage in Triage.objects.filter(finished_at=None).select_related("incident"):
        with suppress(Unavailable):  # The next round tries again.
            triage.by_hand = [] if triage.incident.closed_at else list(propose_all(triage))
            triage.finished_at = timezone.now()
            with giving_way():
                triage.save()


def withdraw_outdated() -> None:
    """Nobody is asked to diagnose what is over."""
    outdated = pending().filter(proposed_by=TRIAGE, incident__closed_at__isnull=False)
    for proposal in outdated.select_related("proposer"):
        if proposal.proposer:
            with suppress(Conflict, Forbidden):  # A person was quicker, or has deactivated that user.
                cancel(
                    proposal,
                    actor=proposal.proposer,
                    only_pending=True,
                    reason=Phrase("Its incident has ended."),
                )


def propose_all(triage: Triage) -> Iterator[dict[str, str]]:
    """Yields what could not be proposed, and why. The keys make a second attempt after a crash harmless."""
    incident = triage.incident
    node = worker_for(incident.node)
    for number, command in enumerate(triage.commands):
        try:
            command = fill(command, incident.node, incident.service)
            if node is None:
                raise Invalid(
                    Phrase("No worker is running on {}.", incident.node or "the node of this incident")
                )
            purpose = (
                Phrase("Repair of {}", incident)
                if is_repair(command)
                else Phrase("Diagnosis of {}", incident)
            )
            reason = Phrase("{}, from the runbook “{}”", purpose, triage.runbook)
            draft = Draft(command, reason, node=node, incident=incident.pk)
            proposal, _ = propose(draft, actor=triage_user(), key=f"{incident.pk}:{number}")
            if proposal.status == Status.REFUSED:
                raise Invalid(proposal.decision_reason)
            if proposal.status == Status.REJECTED and proposal.incident_id != incident.pk:
                raise Invalid(Phrase("{} has just rejected the same command.", proposal.decided_by))
        except AppError as error:
            if error.code == "node_unavailable" and timezone.now() < triage.created_at + PATIENCE:
                raise
            yield {"command": command, "why": str(error)}
