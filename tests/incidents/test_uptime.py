from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from ailab.core.audit import SYSTEM
from ailab.core.text.times import span
from incidents import actions
from incidents.analytics.counts import Window, episodes
from incidents.models import Check, Incident, Outage
from incidents.reports import Report
from incidents.watchdog.definitions import apply

pytestmark = pytest.mark.postgresql


@pytest.fixture
def down_for_two_hours(db):
    check = Check.objects.create(
        name="web", kind="tcp", target="nas:80", node="nas", service="web", state="down"
    )
    since = timezone.now() - timedelta(hours=2)
    actions.report(
        [Report("service_down", "critical", "nas", "web", timestamp=since, signal=check.signal)], actor=SYSTEM
    )
    return check


def hours_down():
    [web] = [
        each
        for each in episodes(Window(1, timezone.get_default_timezone()))["services"]
        if each["service"] == "web"
    ]
    return round(24 * (1 - web["uptime"]), 1)


@pytest.mark.parametrize("change", ["disabled", "deleted", "moved", "pruned"])
def test_downtime_stays_when_its_check_goes(down_for_two_hours, folder, change):
    check = down_for_two_hours
    if change == "deleted":
        check.delete()
    elif change == "pruned":
        (folder / "checks.toml").write_text("")
        apply(folder / "checks.toml", actor="test", prune=True)
    else:
        check.enabled, check.service = change != "disabled", "site" if change == "moved" else "web"
        check.save()
    assert Incident.objects.get().ending == "quiet"
    assert hours_down() == 2


def test_resolving_an_incident_does_not_end_the_downtime_of_a_check_that_is_still_down(
    down_for_two_hours, ada
):
    actions.resolve(Incident.objects.get(), actor=ada)
    Incident.objects.update(closed_at=F("opened_at") + timedelta(minutes=5))
    assert hours_down() == 2
    actions.report(
        [Report("recovered", node="nas", service="web", signal=down_for_two_hours.signal)], actor=SYSTEM
    )
    assert Outage.objects.get().ended_at
    assert hours_down() == 2


def test_a_span_keeps_its_minutes():
    assert [span(timedelta(minutes=each)) for each in (119, 120, 179, 3000)] == [
        "119 min",
        "2 h",
        "2 h 59 min",
        "2 days 2 h",
    ]


def test_the_service_that_fails_most_comes_first_and_none_is_left_out(api, browse, vera):
    for service in ["wiki"] * 12 + [f"app{number}" for number in range(20)]:
        actions.report(
            [Report(kind, node="nas", service=service) for kind in ("degraded", "recovered")], actor=SYSTEM
        )
    page = browse(vera).get("/ops/incidents")
    assert page.context["services"][0]["service"] == "wiki"
    assert len(page.context["services"] + page.context["other_services"]) == 21
    assert "wiki · nas had 12 incidents" in page.text
    assert browse(vera).get("/ops/incidents?service=Wiki").context["figures"]["incidents"] == 12
    assert api(vera).get("/api/incidents/analytics?service=wiki").json()["by_service"] == {"wiki": 24}
