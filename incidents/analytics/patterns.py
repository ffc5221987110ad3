"""Patterns, each reported only when chance would hardly produce it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist, median
from typing import Any

from django.db.models import Count, F, Min, QuerySet
from django.utils.translation import gettext as _

from incidents.analytics.counts import Window
from incidents.models import Event, RoutingRecord, Severity
from incidents.reports import EventType

SIGNIFICANCE = 0.01
REPEATS = 3
USUAL_CRITICAL_SHARE = 0.25
FEWEST_SAMPLES, MOST_POINTS, SMALLEST_DRIFT = 6, 30, 20


@dataclass(frozen=True)
class Pattern:
    type: str
    label: str
    severity: str
    confidence: float
    details: dict[str, Any]


@dataclass(frozen=True)
class Trend:
    model: str
    node: str
    samples: int
    drift_pct: float
    direction: str
    confidence: float
    first_ms: float
    last_ms: float


def failures(window: Window) -> QuerySet[Event]:
    return window.events.exclude(event_type=EventType.RECOVERED).exclude(severity=Severity.INFO)


def at_least(successes: int, trials: int, chance: float) -> float:
    """The upper tail of the binomial distribution."""

    def exactly(k: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
        return math.exp(ways + k * math.log(chance) + (trials - k) * math.log1p(-chance))

    return min(sum(map(exactly, range(successes, trials + 1))), 1)


def find_patterns(window: Window) -> list[Pattern]:
    # An occasion is one incident in one hour, so that a burst of events counts once.
    hours = failures(window).annotate(hour=F("slot") / 4).values_list("node", "incident", "hour")
    occasions = [(node, incident, slot) for node, incident, _hour, slot in hours.annotate(Min("slot"))]
    return [
        *repeated_failures(occasions),
        *_failing_services(window),
        *peak_hours(window, occasions),
        *critical_share(window),
    ]


def repeated_failures(occasions: Sequence[tuple[str, int, int]]) -> Iterator[Pattern]:
    for node, count in Counter(node for node, _incident, _slot in occasions if node).most_common(10):
        if count >= REPEATS:
            incidents = len({incident for where, incident, _slot in occasions if where == node})
            yield Pattern(
                "repeated_node_failure",
                _("%(node)s failed on %(count)d occasions") % {"node": node, "count": count},
                Severity.CRITICAL if count >= 3 * REPEATS else Severity.WARNING,
                round(count / (count + 2), 2),
                {
                    "node": node,
                    "count": count,
                    "incidents": incidents,
                    "share": round(count / len(occasions), 2),
                },
            )


def _failing_services(window: Window) -> Iterator[Pattern]:
    incidents = window.incidents.exclude(severity=Severity.INFO)
    counts = incidents.exclude(service="").values_list("node", "service").annotate(number=Count("*"))
    for node, service, count in counts.filter(number__gte=REPEATS).order_by("-number", "service")[:10]:
        about = {"service": " · ".join(filter(None, [service, node])), "count": count}
        yield Pattern(
            "repeated_service_failure",
            _("%(service)s had %(count)d incidents") % about,
            Severity.CRITICAL if count >= 3 * REPEATS else Severity.WARNING,
            round(count / (count + 2), 2),
            {"node": node, "service": service, "count": count, "share": round(count / incidents.count(), 2)},
        )


def peak_hours(window: Window, occasions: Sequence[tuple[str, int, int]]) -> Iterator[Pattern]:
    moments = [window.local(slot) for _node, _incident, slot in occasions]
    for hour, count in Counter(moment.hour for moment in moments).most_common(3):
        days = len({moment.date() for moment in moments if moment.hour == hour})
        # Any of 24 hours could have been the busiest.
        if days >= REPEATS and (by_chance := 24 * at_least(count, len(moments), 1 / 24)) < SIGNIFICANCE:
            yield Pattern(
                "peak_failure_hour",
                _("Failures cluster at %(hour)02d:00") % {"hour": hour},
                Severity.WARNING,
                round(1 - by_chance, 3),
                {
                    "hour": hour,
                    "count": count,
                    "expected": round(len(moments) / 24, 1),
                    "days": days,
                    "tz": str(window.zone),
                },
            )


def critical_share(window: Window) -> Iterator[Pattern]:
    counts = dict(
        window.events.exclude(event_type=EventType.RECOVERED).values_list("severity").annotate(Count("slot"))
    )
    critical, total = counts.get(Severity.CRITICAL, 0), sum(counts.values())
    if (
        critical > total * USUAL_CRITICAL_SHARE * 1.2
        and (by_chance := at_least(critical, total, USUAL_CRITICAL_SHARE)) < SIGNIFICANCE
    ):
        yield Pattern(
            "high_critical_ratio",
            _("%(critical)d of %(total)d failures were critical") % {"critical": critical, "total": total},
            Severity.CRITICAL,
            round(1 - by_chance, 3),
            {"critical": critical, "total": total, "ratio": round(critical / total, 2)},
        )


def latency_trends(window: Window) -> list[Trend]:
    calls = window.narrow(
        RoutingRecord.objects.filter(timestamp__gte=window.start, success=True, latency_ms__gt=0)
    )
    series: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for model, node, latency in (
        calls.order_by("timestamp").values_list("model", "node", "latency_ms").iterator()
    ):
        series[model, node].append(latency)
    return [trend(model, node, latencies) for (model, node), latencies in sorted(series.items())]


def trend(model: str, node: str, latencies: Sequence[float]) -> Trend:
    """The Mann-Kendall test, which reads only ranks, and a drift between medians. An outlier moves neither."""
    size = math.ceil(len(latencies) / MOST_POINTS)
    points = [median(latencies[start : start + size]) for start in range(0, len(latencies), size)]
    rises = sum(
        1 if later > earlier else -1 for earlier, later in combinations(points, 2) if later != earlier
    )
    spread = math.sqrt(len(points) * (len(points) - 1) * (2 * len(points) + 5) / 18) or 1
    by_chance = 2 * NormalDist().cdf(-max(abs(rises) - 1, 0) / spread)
    third = max(len(latencies) // 3, 3)
    first, last = median(latencies[:third]), median(latencies[-third:])
    drift = 100 * (last - first) / first
    moving = len(latencies) >= FEWEST_SAMPLES and by_chance < SIGNIFICANCE and abs(drift) >= SMALLEST_DRIFT
    direction = ("degrading" if drift > 0 else "improving") if moving else "stable"
    return Trend(
        model, node, len(latencies), round(drift, 1), direction, round(1 - by_chance, 3), first, last
    )
