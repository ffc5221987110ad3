"""Diagnoses as text, for a terminal or a chat client. It only grows, so a reader prints what is new to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from django.conf import settings
from django.urls import reverse
from django.utils.translation import gettext as _

from ailab.assistant.diagnosis.report import Report, likeness, report_on
from ailab.assistant.models import Diagnosis
from ailab.core.models import User
from ailab.core.text.cleaning import one_line, shorten, visible
from governance.models import Status
from incidents.models import Incident


@dataclass(frozen=True)
class Transcript:
    paragraphs: list[str]
    is_done: bool


def transcript_of(incidents: Iterable[Incident], reader: User) -> Transcript:
    paragraphs, is_done = [], True
    for incident in incidents:
        report = report_on(incident, reader)
        paragraphs += _steps(incident, report) if report else []
        if report and report.diagnosis.is_under_way:
            is_done = False
        # The model's turn can take minutes, and the code's own result does not wait for it.
        if report is None or report.diagnosis.state not in (Diagnosis.State.QUEUED, Diagnosis.State.READING):
            paragraphs.append("\n\n".join(_result(incident, report)))
    return Transcript(list(dict.fromkeys(paragraphs)), is_done)


def as_code(*lines: str) -> str:
    """Indented, so that Markdown shows it as it is, and loads nothing that it names."""
    return "\n".join(f"    {visible(line)}" for each in lines for line in each.splitlines())


def _steps(incident: Incident, report: Report) -> list[str]:
    taken = [step for step in report.steps if step.proposal]
    shown = (shorten(step.command, 120) if report.shows_output else f"({step.source})" for step in taken)
    return [as_code(f"[{incident}] {one_line(each)}") for each in shown]


def _result(incident: Incident, report: Report | None) -> Iterator[str]:
    page = settings.AILAB.base_url + reverse("ops:incident", args=[incident.pk])
    state = report.diagnosis.state if report else Diagnosis.State.IDLE
    yield _("Incident %d:") % incident.pk
    if report and report.diagnosis.cause:
        yield from _finding(incident, report)
    elif state in (Diagnosis.State.DONE, Diagnosis.State.STOPPED, Diagnosis.State.THINKING):
        yield _("The cause was not found.")
    if state == Diagnosis.State.THINKING:
        yield _("The model is now looking at it.")
    elif state in (Diagnosis.State.WAITING, Diagnosis.State.IDLE):
        yield _("Gathering evidence waits for an approver, who can allow it here: %s") % page
    else:
        yield _("Details: %s") % page


def _finding(incident: Incident, report: Report) -> Iterator[str]:
    own, lines = report.diagnosis, []
    if report.cause:
        lines += [f"{incident}: {report.cause}", *(f"> {quote['text']}" for quote in report.quotes)]
    else:
        yield _("It has a diagnosis. Reading that takes the role viewer or approver.")
    if report.like:
        lines.append(likeness(report.like, 400))
    if report.sharing:
        lines.append(_("The same cause is behind: %s.") % ", ".join(map(str, report.sharing)))
    if own.repair:
        lines.append(f"{_('Suggested: %s.') % own.repair['title']} {report.record}")
    yield as_code(*map(one_line, lines), f"({own.get_by_display()})")
    if report.proposal and report.proposal.current_status is Status.PENDING:
        yield _("Review: %s") % report.proposal.review_url
