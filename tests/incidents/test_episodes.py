from datetime import timedelta

import pytest
from django.utils import timezone

from governance import actions as commands
from governance import memories
from incidents.actions import close_quiet, report
from incidents.models import Alias, Event, Incident, Maintenance, RoutingRecord
from incidents.reports import Report
from memory.models import Memory
from memory.queries import recall

NOTE = "Liberé la VRAM descargando el modelo de 70B"


def ago(minutes):
    return timezone.now() - timedelta(minutes=minutes)


def tell(event_type, minutes=0, node="gpu-b", service="ollama", **fields):
    return report([Report(event_type, node=node, service=service, timestamp=ago(minutes), **fields)])


def test_events_from_any_source_join_until_every_signal_recovers(db):
    Alias.objects.create(name="LLM en la torre", node="GPU-B", service="ollama")
    tell("degraded", 9, signal="check:1", message="slow")
    tell(
        "service_down",
        8,
        "10.0.0.2",
        "llm en la Torre",
        signal="kuma:1",
        severity="critical",
        message="refused",
    )
    tell("routing_error", 7)
    [incident] = tell("recovered", 6, signal="check:1")
    assert (incident.status, incident.event_type, incident.message) == ("open", "service_down", "refused")
    [incident] = tell("recovered", 5, signal="kuma:1")
    first, *_, last = incident.latest_events()
    assert (incident.ending, incident.count) == ("recovered", 5)
    assert incident.duration == last.timestamp - first.timestamp
    tell("service_down", 1)
    assert (Incident.objects.count(), Memory.objects.count()) == (2, 2)


def test_a_late_event_joins_the_episode_of_its_own_time(db):
    tell("service_down", 300)
    [old] = tell("recovered", 200)
    [current] = tell("service_down", 5)
    assert tell("routing_error", 250) == [old]
    [older] = tell("service_down", 900)
    assert tell("recovered", 800) == [older]
    assert [(each.pk, each.ending) for each in Incident.objects.all()] == [
        (current.pk, ""),
        (old.pk, "recovered"),
        (older.pk, "recovered"),
    ]


def test_only_incidents_without_a_recovery_signal_close_when_quiet(db, configure):
    tell("routing_error", 20)
    tell("routing_error", 10)
    tell("service_down", 20, service="nginx")
    tell("service_down", 20, service="deleted", signal="check:404")
    configure(quiet_period=300)
    close_quiet()
    assert dict(Incident.objects.values_list("service", "ending")) == {
        "ollama": "quiet",
        "nginx": "",
        "deleted": "quiet",
    }


def test_maintenance_silences_a_nodes_failures_but_not_its_recoveries(db):
    tell("service_down", 5)
    Maintenance.objects.create(node="GPU-B", ends_at=ago(-60))
    assert tell("service_down", service="nginx") == []
    assert tell("recovered")[0].status == "resolved"


@pytest.mark.parametrize(
    ("record", "types"),
    [
        ({"success": False, "error": "refused"}, ["routing_error"]),
        ({"failover": True}, ["failover"]),
        *(
            ({"task_type": task, "latency_ms": limit * 1000}, [])
            for task, limit in [("fast", 30), ("coding", 60), ("reasoning", 120)]
        ),
        *(
            ({"task_type": task, "latency_ms": limit * 1000 + 1}, ["high_latency"])
            for task, limit in [("general", 30), ("coding", 60), ("reasoning", 120)]
        ),
    ],
)
def test_routing_records_give_events(api, monitor, record, types):
    Alias.objects.create(name="gpu-b.lan", node="gpu-b", service="ollama")
    api(monitor).post("/api/history/routing", [{"success": True, "host": "gpu-b.lan:11434", **record}] * 2)
    assert list(Event.objects.values_list("event_type", flat=True)) == types * 2
    assert list(Incident.objects.values_list("node", "service", "count")) == [("gpu-b", "ollama", 2)] * len(
        types
    )
    assert Memory.objects.filter(collection="routing_history").count() == 2


def test_a_budget_over_nine_tenths_overflows(api, monitor):
    post = api(monitor).post
    assert [
        post("/api/history/cognitive", {"budget_used": used}).json()["total"] for used in (0.9, 0.91)
    ] == [0, 1]


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ([{"event_type": "a"}] * 1001, "at most 1000"),
        (
            [{"event_type": "a"}, {"event_type": "a", "severity": "grave"}],
            "[1].severity: Must be one of: info",
        ),
        ({"event_type": "command_failed"}, "event_type"),
        ({"event_type": "a", "message": "\0"}, "message"),
        ([7], "[0]"),
    ],
)
def test_bad_events_store_nothing(api, monitor, body, hint):
    answer = api(monitor).post("/api/incidents/events", body)
    assert (answer.status_code, hint in answer.json()["error"], Event.objects.count()) == (400, True, 0)


def test_resolving_and_noting(api, ada, monitor, trail):
    [incident] = tell("service_down")
    post, path = api(ada).post, f"/api/incidents/{incident.pk}"
    post(f"{path}/note", {"note": "first guess"})
    assert (
        api(monitor)
        .post("/api/incidents/events", {"event_type": "TRIGGERED", "node": "gpu-b", "service": "ollama"})
        .json()["incidents"][0]["note"]
        == ""
    )
    assert post(f"{path}/resolve", {"note": "set token=abc123"}).json()["note"] == "set token=[REDACTED]"
    assert (post(f"{path}/resolve").status_code, post("/api/incidents/x/resolve").status_code) == (409, 404)
    assert [event for event, _ in trail(actor="ada")] == [
        "incident_noted",
        "incident_resolved",
        "incident_noted",
    ]
    assert len(api(ada).get(path).json()["events"]) == 2
    assert api(ada).get("/api/incidents?status=open").json() == {"total": 0, "incidents": []}


@pytest.mark.sandbox
@pytest.mark.parametrize(
    "question", ["¿por qué no responde ollama en gpu-b?", "why is ollama not answering on gpu-b?"]
)
def test_the_next_outage_recalls_what_fixed_the_last(api, engine, ada, executing, propose, run, question):
    [outage] = tell("service_down", 600, message="Connection refused")
    run(commands.approve(propose("free -m", incident=outage.pk), actor=ada))
    memories.follow()
    tell("recovered", 590)
    api(ada).post(f"/api/incidents/{outage.pk}/note", {"note": NOTE})
    for minutes, message in enumerate(
        ["Connection refused", "No answer", "HTTP 500", "Not responding", "Is down"]
    ):
        tell("service_down", 500 - 50 * minutes, message=message)
        tell("recovered", 490 - 50 * minutes)
        tell("service_down", 400, node=f"gpu-{minutes}", message=message)
    tell("service_down", message="Connection refused")
    engine.catch_up()
    block = recall(question).block
    assert (NOTE in block, "`free -m` (executed)" in block, "3 times" in block) == (True, True, True)


def test_a_signal_stays_with_its_incident_when_it_is_renamed(db):
    tell("degraded", 9, signal="check:1")
    tell("service_down", 8, service="llm", signal="check:1")
    tell("recovered", 7, service="llm", signal="check:1")
    assert list(Incident.objects.values_list("ending", "count")) == [("recovered", 3)]


def test_a_routing_record_keeps_no_password(api, monitor):
    api(monitor).post("/api/history/routing", {"success": True, "host": "http://me:hunter2@gpu-b:11434"})
    assert "hunter2" not in str(RoutingRecord.objects.values().get())
