"""Push checks: a job says that it has run, or failed, and its silence is a failure too. One result decides."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from ailab.core.audit import SYSTEM
from ailab.core.errors import NotFound
from ailab.core.storage.database import giving_way, serialized
from ailab.core.text.phrases import Phrase, joined
from incidents.actions import LOCK, report
from incidents.episodes import grouping
from incidents.evidence.excerpts import Excerpt
from incidents.models import Check
from incidents.models.states import REMEMBERED, State
from incidents.reports import Aliases, Report
from incidents.watchdog.tick import EVENTS, STATE_FIELDS, excuse
from machine.probes.results import Result


def _push_checks() -> QuerySet[Check]:
    return Check.objects.filter(kind=Check.Kind.PUSH, enabled=True)


def check_for(key: str) -> Check:
    if check := _push_checks().filter(target=key).first():
        return check
    raise NotFound("No enabled push check has this key. Its address is on the Checks page.")


def push(key: str, *, has_failed: bool, log: str = "") -> Check:
    """The log of a success that ends an incident is kept as the job's healthy log."""
    evidence = Excerpt.of(log)
    with giving_way(), serialized(LOCK):
        check = check_for(key)
        if not (has_failed and _excuse_of(check)):  # That one counts as missed, once its excuse has ended.
            check.pushed_at = timezone.now()
        if has_failed:
            _count(check, State.DOWN, Phrase("The job reported a failure"), evidence)
        else:
            _count(check, State.UP, Phrase("The job reported a success"), evidence)
    return check


def miss_the_overdue() -> None:
    for check in filter(_is_overdue, _push_checks()):
        if check.muted and _excuse_of(check):
            continue
        with serialized(LOCK):
            if (now := _push_checks().filter(pk=check.pk).first()) and _is_overdue(now):
                due = timezone.localtime(now.push_due_at)
                _count(
                    now,
                    State.DOWN,
                    Phrase("No push has come, and one was due at {}", f"{due:%Y-%m-%d %H:%M %Z}"),
                    Excerpt(),
                )


def _is_overdue(check: Check) -> bool:
    """If a person has closed its incident and the job stays silent, the next miss opens another."""
    is_down, grace = check.state == State.DOWN, timedelta(seconds=check.grace)
    due = check.due_after(check.checked_at) if is_down and check.checked_at else check.push_due_at
    return timezone.now() > due + grace and not (is_down and check.signal in grouping.firing_signals())


def _excuse_of(check: Check) -> str:
    aliases = Aliases()
    is_silenced = aliases.resolve(check.node, check.service, check.node)[0] in aliases.silenced(
        timezone.now()
    )
    return excuse(check, Check.objects.filter(enabled=True).in_bulk(), {}, {check} if is_silenced else set())


def _count(check: Check, state: State, detail: str, evidence: Excerpt) -> None:
    was_failing = State(check.state).is_failing
    check.detail, check.checked_at = detail, timezone.now()
    check.muted = _excuse_of(check) if state.is_failing else ""
    if not check.muted:
        check.state = state
        check.history = (check.history + (Result.DOWN if state.is_failing else Result.UP))[-REMEMBERED:]
    Check.objects.filter(pk=check.pk).update(
        **{name: getattr(check, name) for name in [*STATE_FIELDS, "pushed_at"]}
    )
    if not check.muted and (state.is_failing or was_failing):
        news = Report(*EVENTS[state], check.node, check.service, joined(check, detail, by=": "), "watchdog")
        report([replace(news, signal=check.signal, names=(check.node,), evidence=evidence)], actor=SYSTEM)
