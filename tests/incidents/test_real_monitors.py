"""What monitors really send, and what checks really meet."""

import gzip
import time
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from ailab.core.text.times import span
from incidents import actions
from incidents.analytics import Window, episodes
from incidents.models import Check, Event, Incident, Outage
from incidents.reports import Report
from incidents.watchdog.definitions import apply
from incidents.watchdog.probes import probe_all
from incidents.webhooks import identify, read_alert
from testbed.stubs import serving

STARTED = time.time() - 3600


def alert(name="NginxDown", status="firing", starts=STARTED, summary="", **labels):
    return {
        "status": status,
        "labels": {"alertname": name, **labels},
        "annotations": {"summary": summary},
        "startsAt": starts,
    }


@pytest.fixture
def deliver(api, monitor):
    return lambda *alerts: api(monitor).post("/api/hooks/alertmanager", {"alerts": alerts})


@pytest.fixture
def kuma(api, monitor):
    def beat(status, **fields):
        body = {
            "msg": "changed",
            "monitor": {"id": 3, "name": "Wiki", "type": "http", **fields},
            "heartbeat": {"status": status},
        }
        api(monitor).post("/api/hooks/uptime-kuma", body)

    return beat


def incidents():
    return sorted((str(each), each.status) for each in Incident.objects.all())


def test_an_alert_that_starts_anew_is_another_incident(deliver):
    deliver(alert(job="nginx"))
    deliver(alert(job="nginx", starts=STARTED + 600))
    assert incidents() == [("nginx", "open"), ("nginx", "resolved")]


def test_an_alert_expires_unless_it_is_repeated_and_comes_back_if_it_is(deliver):
    def a_day_passes():
        Event.objects.update(heard_at=F("heard_at") - timedelta(days=1))

    deliver(alert(job="nginx"), alert(job="redis"))
    a_day_passes()
    deliver(alert(job="redis"))
    actions.close_quiet()
    assert incidents() == [("nginx", "resolved"), ("redis", "open")]
    deliver(alert(job="nginx"))
    assert incidents() == [("nginx", "open"), ("redis", "open")]


@pytest.mark.parametrize("change", [{"url": "http://b.lan/"}, {"name": "Docs"}])
def test_a_kuma_monitor_that_has_moved_closes_its_incident(kuma, change):
    kuma(0, url="http://a.lan/")
    kuma(1, **{"url": "http://a.lan/"} | change)
    assert incidents() == [("wiki · a.lan", "resolved")]


def test_two_kumas_may_use_one_id_and_an_incident_from_the_first_release_closes(kuma):
    kuma(0, url="http://a.lan/")
    Incident.objects.update(firing=[f"uptime-kuma:{identify('3', 'a.lan')[:16]}"])
    kuma(0, url="http://b.lan/", name="Mail")
    kuma(0, url="http://c.lan/", name="Git")
    kuma(1, url="http://a.lan/")
    kuma(1, url="http://c.lan/", name="Git")
    assert incidents() == [
        ("git · c.lan", "resolved"),
        ("mail · b.lan", "open"),
        ("wiki · a.lan", "resolved"),
    ]


def test_twin_monitors_at_two_sites_stay_apart(kuma):
    kuma(0, url="http://a.lan/")
    kuma(0, url="http://b.lan/")
    kuma(1, url="http://b.lan/")
    kuma(1, url="http://z.lan/", name="Printer")
    assert incidents() == [("wiki · a.lan", "open"), ("wiki · b.lan", "resolved")]


def test_kuma_names_each_certificate_and_the_host_of_its_monitors_type(api, monitor, kuma):
    for site, days in [("a", 14), ("b", 14), ("a", 7)]:
        text = f"[{site}][https://{site}.lan/] server certificate {site}.lan will be expired in {days} days"
        api(monitor).post("/api/hooks/uptime-kuma", {"msg": text})
    kuma(0, url="https://new.lan/", hostname="old.lan")
    kuma(0, id=4, name="SSH", type="port", url="https://old.lan/", hostname="ssh.lan")
    assert sorted(Incident.objects.values_list("node", flat=True)) == ["a.lan", "b.lan", "new.lan", "ssh.lan"]


def test_a_kubernetes_alert_is_about_the_app_and_not_the_exporter(deliver):
    exporter = {
        "service": "kps-kube-state-metrics",
        "job": "kube-state-metrics",
        "instance": "10.42.0.7:8080",
        "namespace": "home",
    }
    deliver(alert("KubePodCrashLooping", container="photos", pod="photos-1", **exporter))
    deliver(alert("KubePodCrashLooping", container="wiki", pod="wiki-1", **exporter))
    deliver(
        alert("KubeDeploymentReplicasMismatch", container="kube-state-metrics", deployment="wiki", **exporter)
    )
    assert incidents() == [("photos · home", "open"), ("wiki · home", "open")]


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("PrometheusAlertmanagerE2eDeadManSwitch", []),
        ("DeadMansSwitch", []),
        ("PostgresqlTooManyDeadTuples", ["degraded"]),
        ("RabbitmqDeadLetterQueueFillingUp", ["degraded"]),
        ("HaproxyHttpSlowingDown", ["degraded"]),
        ("PrometheusTargetMissing", ["service_down"]),
        ("PrometheusAllTargetsMissing", ["service_down"]),
        ("TailscaleDown", ["service_down"]),
        ("account_down", ["service_down"]),
        ("HpaScaledDown", ["degraded"]),
        ("NodeDead", ["service_down"]),
    ],
)
def test_what_an_alerts_name_says(name, types):
    assert [each.event_type for each in read_alert(alert(name), "alertmanager")] == types


def test_a_grafana_rule_without_data_is_a_fault_of_monitoring(deliver):
    deliver(
        *(
            alert("DatasourceNoData", summary="It is full", rulename=rule, service="nas")
            for rule in ("Disk", "Heat")
        )
    )
    assert incidents() == [("monitoring: disk", "open"), ("monitoring: heat", "open")]
    assert (
        Incident.objects.get(service__endswith="disk").message
        == "DatasourceNoData: the rule Disk gets no data."
    )


def test_the_message_is_about_what_still_fires(deliver):
    def disk(mount, status="firing"):
        return alert("DiskFull", status, summary=f"{mount} is full", job="node", mountpoint=mount)

    deliver(disk("/a"), disk("/b"))
    deliver(disk("/a", "resolved"))
    assert Incident.objects.get().message == "DiskFull: /b is full"


def respond(request):
    packed = {"/packed": "todo está bien".encode(), "/bomb": bytes(2 << 20)}
    if request.path in packed:
        request.begin(200, Content_Encoding="gzip")
        request.wfile.write(gzip.compress(packed[request.path]))
    elif request.path == "/old":
        request.begin(200)
        request.wfile.write("todo está bien".encode("cp1252"))
    elif request.path.startswith("/to/"):
        request.answer(302, Location=request.path.removeprefix("/to"))
    else:
        request.answer(200, "Please log in")


@pytest.mark.parametrize(
    ("path", "follows", "result", "detail"),
    [
        ("/packed", False, "u", ""),
        ("/old", False, "u", ""),
        ("/bomb", False, "d", "longer than 1 MiB"),
        ("/to/packed", True, "u", ""),
        ("/to/login?state=x", False, "d", "Redirected to 127.0.0.1/login, which is not followed."),
        ("/to/login?state=x", True, "d", "Redirected to 127.0.0.1/login. The answer does not"),
    ],
)
def test_a_page_that_is_compressed_or_redirected(path, follows, result, detail):
    with serving(respond) as server:
        [outcome] = probe_all(
            [Check(kind="http", target=server.url + path, contains="está bien", follow_redirects=follows)]
        )
    assert outcome.result == result
    assert detail in outcome.detail


@pytest.fixture
def down_for_two_hours(db):
    check = Check.objects.create(
        name="web", kind="tcp", target="nas:80", node="nas", service="web", state="down"
    )
    since = timezone.now() - timedelta(hours=2)
    actions.report([Report("service_down", "critical", "nas", "web", timestamp=since, signal=check.signal)])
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
    actions.report([Report("recovered", node="nas", service="web", signal=down_for_two_hours.signal)])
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
        actions.report([Report(kind, node="nas", service=service) for kind in ("degraded", "recovered")])
    page = browse(vera).get("/ops/incidents")
    assert page.context["services"][0]["service"] == "wiki"
    assert len(page.context["services"] + page.context["other_services"]) == 21
    assert "wiki · nas had 12 incidents" in page.text
    assert browse(vera).get("/ops/incidents?service=Wiki").context["figures"]["incidents"] == 12
    assert api(vera).get("/api/incidents/analytics?service=wiki").json()["by_service"] == {"wiki": 24}
