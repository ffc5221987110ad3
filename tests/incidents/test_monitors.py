"""What monitors really send."""

import time
from datetime import timedelta

import pytest
from django.db.models import F

from incidents import actions
from incidents.intake.webhooks import identify, read_alert
from incidents.models import Event, Incident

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
