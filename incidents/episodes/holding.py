"""Failures that came during a maintenance window. Some senders say a failure only once, so it is kept for them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from django.utils import timezone
from pydantic import TypeAdapter

from incidents.episodes.grouping import ROUNDING, firing_signals
from incidents.models import HeldReport
from incidents.reports import LASTING, Aliases, Report

# Alertmanager tells of an alert's end up to five minutes late.
_AWAIT_AN_ALERTS_END = timedelta(minutes=6)
_REPORT = TypeAdapter(Report)


def hold(report: Report, moment: datetime) -> None:
    stored = _REPORT.dump_python(replace(report, timestamp=moment), mode="json") | {"message": report.message}
    HeldReport.objects.update_or_create(
        node=report.node,
        service=report.service,
        signal=report.signal,
        defaults={"failed_at": moment, "report": stored},
    )


def is_silenced(failure: Report, moment: datetime, aliases: Aliases) -> bool:
    """By its own date. One that lasts is held, or recorded if it has outlasted the window already."""
    if failure.node not in aliases.silenced(moment):
        return False
    if failure.event_type not in LASTING or (
        failure.until and failure.node in aliases.silenced(failure.until)
    ):
        return True
    if is_under_way := not failure.until and failure.node in aliases.silenced(timezone.now()):
        hold(failure, moment)
    return is_under_way


def let_go(recovery: Report, moment: datetime) -> None:
    held = HeldReport.objects.filter(failed_at__lte=moment + ROUNDING)
    same = held.filter(node=recovery.node, service=recovery.service)
    (held.filter(signal=recovery.signal) | same.filter(signal="") if recovery.signal else same).delete()


def failing_signals() -> set[str]:
    """Those that have opened an incident, and those that are held."""
    return firing_signals() | set(HeldReport.objects.values_list("signal", flat=True))


def report_of(held: HeldReport) -> Report:
    return replace(_REPORT.validate_python(held.report), message=held.report["message"])


def outlasting() -> Iterator[HeldReport]:
    """Those whose window has ended. A push check's has other excuses too, and is left to it."""
    if held := list(HeldReport.objects.exclude(signal__startswith="check:")):
        aliases, now = Aliases(), timezone.now()
        for each in held:
            moments = [now, now - _AWAIT_AN_ALERTS_END] if each.report["ended_by"] else [now]
            if not any(each.node in aliases.silenced(moment) for moment in moments):
                yield each
