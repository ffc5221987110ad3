"""Reads what Alertmanager, Grafana and Uptime Kuma send."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.utils import timezone

from ailab.core.text import digest
from ailab.core.times import parse_time
from incidents.models import Severity
from incidents.reports import EventType, Report, host_of

SEVERITIES = {
    **dict.fromkeys(["critical", "crit", "page", "emergency", "fatal", "error", "high"], Severity.CRITICAL),
    **dict.fromkeys(["info", "informational", "notice", "low"], Severity.INFO),
}
SOUNDS_DOWN = re.compile(
    # The word must end there: DownloadStuck and Deadlocks are no outages.
    r"(?i:(?<!slow)down|dead)(?![a-z])|(?i:unreachable|offline|probe.?failed|not.?responding|ca[ií]d[oa])"
)
KUMA_DOWN, KUMA_UP = "0", "1"


def strings(value: object, name: str) -> dict[str, str]:
    if not isinstance(value := value or {}, Mapping):
        raise ValueError(f"{name} must be an object.")
    return {str(key): str(each) for key, each in value.items() if each is not None}


def first(values: Mapping[str, str], *names: str) -> str:
    return next((values[name] for name in names if values.get(name)), "")


def moment(value: object) -> datetime | None:
    """None for a missing time, and for the year 1 that stands for "not ended"."""
    try:
        return parse_time(value)
    except ValueError:
        return None


def identify(*parts: object) -> str:
    return digest(ascii(parts))


def fingerprint(signal: str, *parts: object) -> str:
    return f"{signal}:{identify(*parts)[:32]}"


def read_alert(alert: Any, source: str) -> list[Report]:
    """A resolved alert also yields its start, which is a redelivery unless that never arrived."""
    if not isinstance(alert, Mapping):
        raise ValueError("must be an object.")
    labels, notes = strings(alert.get("labels"), "labels"), strings(alert.get("annotations"), "annotations")
    if not labels or (status := str(alert.get("status")).lower()) not in ("firing", "resolved"):
        raise ValueError("needs labels, and a status of firing or resolved.")
    name, level = labels.get("alertname", "alert"), labels.get("severity", "").lower()
    # Grafana's test, and the alert that always fires to show that alerting works.
    if name == "TestAlert" or level == "none":
        return []
    signal = f"{source}:{identify(alert.get('fingerprint') or sorted(labels.items()))[:16]}"
    instance, started = labels.get("instance", ""), moment(alert.get("startsAt"))
    # Without a start, a recurrence could never be told from a redelivery.
    episode = (signal, started or timezone.now())
    until = moment(alert.get("endsAt")) if started and status == "resolved" else None
    if started and until:
        until = max(started, until)
    firing = Report(
        EventType.SERVICE_DOWN if SOUNDS_DOWN.search(name) else EventType.DEGRADED,
        SEVERITIES.get(level, Severity.WARNING),
        node=first(labels, "node", "nodename", "hostname", "host") or host_of(instance),
        service=first(labels, "service", "container", "app", "job") or name,
        message=": ".join(filter(None, [name, first(notes, "summary", "message"), notes.get("description")])),
        source=source,
        timestamp=started,
        signal=signal,
        fingerprint=fingerprint(*episode),
        ended_by=fingerprint(*episode, "resolved"),
        until=until,
        names=(name, instance, host_of(instance)),
    )
    if status == "firing":
        return [firing]
    ended = replace(
        firing,
        event_type=EventType.RECOVERED,
        severity=Severity.INFO,
        message=f"{name} is resolved",
        timestamp=until,
        fingerprint=firing.ended_by,
        ended_by="",
    )
    return [firing, ended] if started else [ended]


def read_kuma(body: Mapping[str, Any]) -> list[Report]:
    monitor, beat = strings(body.get("monitor"), "monitor"), strings(body.get("heartbeat"), "heartbeat")
    if not isinstance(message := body.get("msg"), str):
        raise ValueError("msg is missing. Choose the request body application/json or multipart/form-data.")
    if not (monitor and beat):
        if message.split()[-1:] == ["Testing"]:
            return []
        today = timezone.now().date()  # A certificate or a domain is about to expire.
        return [
            Report(
                EventType.NOTICE,
                service="expiry",
                message=message,
                source="uptime-kuma",
                fingerprint=identify(message, today),
            )
        ]
    if (status := beat.get("status")) not in (KUMA_DOWN, KUMA_UP):
        return []
    name, host = monitor.get("name", ""), monitor.get("hostname") or host_of(monitor.get("url", ""))
    signal = f"uptime-kuma:{identify(monitor.get('id'), host)[:16]}"
    return [
        Report(
            EventType.SERVICE_DOWN if status == KUMA_DOWN else EventType.RECOVERED,
            Severity.CRITICAL if status == KUMA_DOWN else Severity.INFO,
            node=host,
            service=name,
            message=beat.get("msg") or message,
            source="uptime-kuma",
            timestamp=moment(beat.get("time")),
            signal=signal,
            fingerprint=fingerprint(signal, status, beat.get("time") or timezone.now()),
        )
    ]
