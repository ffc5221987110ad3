"""Jobs that do not run, certificates that run out, inodes, and windows that repeat."""

import json
import logging
import os
import re
import ssl
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from django.core.exceptions import ValidationError
from django.test import Client
from django.utils import timezone

from ailab.console.models import Notification
from ailab.core.audit import SYSTEM
from ailab.core.config import NotifyConfig
from ailab.core.models import AuditEntry
from incidents import tasks
from incidents.actions import report, resolve
from incidents.models import Check, Incident, Maintenance
from incidents.reports import Report
from incidents.watchdog.probes import probe_all
from testbed.stubs import serving

KEY = "nightly-backups-key"
MADRID = ZoneInfo("Europe/Madrid")


@pytest.fixture
def clock(monkeypatch):
    def set_to(*parts, zone=MADRID, fold=0):
        moment = datetime(*parts, tzinfo=zone, fold=fold).astimezone(UTC)
        monkeypatch.setattr(timezone, "now", lambda: moment)

    return set_to


def job(**more):
    return Check.objects.create(name="backup", kind="push", target=KEY, node="nas", service="backup", **more)


def push(ending="", body=b""):
    return Client(enforce_csrf_checks=True).post(f"/api/push/{KEY}{ending}", body, content_type="text/plain")


def incidents_after_a_tick():
    tasks.tick()
    return list(Incident.objects.order_by("pk").values_list("ending", "count"))


def test_a_missed_push_opens_one_incident_and_one_success_closes_it(db, clock):
    clock(2026, 5, 1, 12)
    check = job(interval=3600, grace=60)
    assert check.current_state == "unknown"
    assert Client().get(f"/api/push/{KEY}").json() == {"ok": True, "state": "up"}
    clock(2026, 5, 1, 13, 1)
    assert incidents_after_a_tick() == []
    for day in (1, 2, 3):
        clock(2026, 5, day, 13, 2)
        assert incidents_after_a_tick() == [("", 1)]
    push("/0")
    assert incidents_after_a_tick() == [("recovered", 2)]
    assert Check.objects.get().current_state == "up"


@pytest.mark.parametrize(
    ("day", "ran", "late"),
    [
        # 02:30 does not exist, and cron runs the job at 03:00.
        ((2026, 3, 29), (3, 0), (3, 6)),
        # 02:30 comes twice, and cron runs the job the first time only.
        ((2026, 10, 25), (2, 30), (2, 36)),
    ],
)
@pytest.mark.parametrize("does_run", [True, False])
def test_a_schedule_follows_daylight_saving(db, clock, day, ran, late, does_run):
    year, month, date = day
    clock(year, month, date - 1, 2, 30)
    job(schedule="30 2 * * *", time_zone="Europe/Madrid")
    push()
    clock(*day, *ran)
    assert incidents_after_a_tick() == []
    if does_run:
        push()
    for moment, fold in [((*day, *late), 0), ((*day, *late), 1), ((year, month, date + 1, 2, 34), 0)]:
        clock(*moment, fold=fold)
        assert incidents_after_a_tick() == ([] if does_run else [("", 1)])
    push()
    assert incidents_after_a_tick() == ([] if does_run else [("recovered", 2)])


@pytest.mark.parametrize(
    ("ending", "body"),
    [
        ("/fail", b"ERROR: no space left\xff"),
        ("/23", json.dumps({"evidence": ["ERROR: no space left"]})),
        ("?status=down&msg=ERROR:+no+space+left", b""),
    ],
)
def test_one_failure_opens_an_incident_with_its_log(api, vera, ending, body):
    job()
    push(ending, body)
    [line] = api(vera).get(f"/api/incidents/{Incident.objects.get().pk}").json()["evidence"]
    assert line.startswith("ERROR: no space left")


def test_a_long_log_gets_in_with_the_key_alone_and_the_key_reaches_no_log(served, caplog):
    job()
    with caplog.at_level(logging.INFO, "ailab.request"):
        for key, status in [(KEY, 200), (KEY + "x", 404)]:
            answer = httpx.post(
                f"{served}/api/push/{key}/fail", content=b"a line\n" * 50_000, trust_env=False
            )
            assert answer.status_code == status
    logged = [record.getMessage() for record in caplog.records if record.name == "ailab.request"]
    assert "/api/push/[REDACTED]/fail" in logged[0]
    assert KEY not in str(logged)


def test_a_miss_during_maintenance_counts_once_that_has_ended(db, clock):
    clock(2026, 5, 1, 12)
    job(grace=0)
    Maintenance.objects.create(
        node="nas", starts_at=timezone.now(), ends_at=timezone.now() + timedelta(hours=1)
    )
    clock(2026, 5, 1, 12, 30)
    assert incidents_after_a_tick() == []
    clock(2026, 5, 1, 13, 1)
    assert incidents_after_a_tick() == [("", 1)]


@pytest.mark.parametrize(
    ("field", "value"),
    [("target", "short"), ("schedule", "daily"), ("schedule", "0 0 31 2 *"), ("time_zone", "Madrid")],
)
def test_a_bad_push_check_names_its_field(db, field, value):
    with pytest.raises(ValidationError, match=field):
        Check(
            **{"name": "a", "kind": "push", "target": KEY, "node": "a", "service": "a", field: value}
        ).full_clean()


def certificate(path, *, age, left):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - age, now + left).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(made.public_bytes(pem) + private)
    return path


def test_a_certificate_near_its_end_opens_one_incident_until_it_is_renewed(db, folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def renew(age, left):
        context.load_cert_chain(certificate(folder / "tls.pem", age=age, left=left))
        for _ in range(2):
            Check.objects.update(checked_at=None)
            found = incidents_after_a_tick()
        return found

    with serving(lambda request: request.answer(200)) as server:
        accept = server.get_request
        server.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
        about = {"node": "nas", "service": "web", "verify_tls": False, "failures": 1}
        Check.objects.create(name="web", kind="http", target=server.url.replace("http", "https"), **about)
        assert renew(timedelta(75), timedelta(15)) == []
        assert renew(timedelta(hours=7), timedelta(hours=5)) == []
        assert renew(timedelta(88), timedelta(2)) == [("", 1)]
        assert "Its certificate expires on" in Incident.objects.get().message
        assert renew(timedelta(), timedelta(90)) == [("recovered", 2)]


@pytest.mark.parametrize(
    ("files", "free", "result"), [(100, 50, "u"), (100, 5, "s"), (100, 0, "d"), (0, 0, "u")]
)
def test_a_disk_can_run_out_of_inodes(monkeypatch, files, free, result):
    monkeypatch.setattr(
        os, "statvfs", lambda path: os.statvfs_result((1, 1, 100, 90, 90, files, free, free, 0, 255))
    )
    [outcome] = probe_all([Check(kind="disk", target="/")])
    assert outcome.result == result
    assert ("inodes" in outcome.detail) == (result != "u")


def test_a_window_repeats_at_the_same_time_on_the_clock(db, settings):
    settings.TIME_ZONE = "Europe/Madrid"
    first = datetime(2026, 3, 1, 23, 30, tzinfo=MADRID)
    Maintenance.objects.create(node="nas", starts_at=first, ends_at=first + timedelta(hours=1), repeats=7)
    for weeks in (0, 1, 10, 40):
        start = first + timedelta(weeks=weeks)
        covered = [
            bool(Maintenance.at(start + timedelta(minutes=later))) for later in (-1, 0, 59, 60, 24 * 60)
        ]
        assert covered == [False, True, True, False, False]


def filled(page, **changes):
    """The page's form, as a browser would send it."""
    form = page.context["form"]
    values = {name: form[name].value() for name in form.fields}
    return {name: value for name, value in (values | changes).items() if value not in (None, False)}


def test_a_check_is_tried_added_and_edited_on_its_page(browse, admin, ada, trail):
    browser = browse(admin)
    with serving(lambda request: request.answer(503)) as server:
        typed = filled(
            browser.get("/ops/checks/add"), kind="http", name="wiki", target=server.url, failures=1
        )
        assert "Answered HTTP 503" in browser.post("/ops/checks/add", typed | {"try": ""}).text
        assert not Check.objects.exists()
        assert "Must look like" in browser.post("/ops/checks/add", typed | {"target": ""}).text
        path = browser.post("/ops/checks/add", typed).url
        tasks.tick()
    assert list(Incident.objects.values_list("node", "service")) == [("local", "wiki")]
    Check.objects.update(watched_since=timezone.now() - timedelta(hours=4))
    Incident.objects.get().outages.update(started_at=timezone.now() - timedelta(hours=1))
    assert re.search(r"75(\.00)?%|74\.9\d%", browse(ada).get("/ops/checks").text)
    assert browse(ada).post(path, typed).status_code == 403
    browser.post(path, filled(browser.get(path), enabled=False))
    assert Incident.objects.get().closed_at
    browser.post(f"{path}/delete")
    assert trail(event_type="setting_changed") == [("setting_changed", "admin")] * 3


def test_a_push_key_is_made_and_shown_only_to_who_may_edit_it(browse, api, admin, ada):
    browser = browse(admin)
    path = browser.post(
        "/ops/checks/add", filled(browser.get("/ops/checks/add"), kind="push", name="backup")
    ).url
    Check.objects.update(target=KEY)
    browser.post(path, filled(browser.get(path), grace=10))
    assert f"/api/push/{KEY}/$?" in browser.get(path).text
    push("/fail", f"ERROR: curl http://lab/api/push/{KEY} failed")
    seen = [
        browse(ada).get(each).text
        for each in (path, "/ops/checks", "/ops", f"/ops/incidents/{Incident.objects.get().pk}")
    ]
    browser.post(f"{path}/delete")
    seen += [api(ada).get("/api/watchdog").text, *AuditEntry.objects.values_list("body", flat=True)]
    assert KEY not in str(seen)


def test_a_job_that_stays_silent_after_its_incident_was_closed_opens_another(db, clock, ada):
    clock(2026, 5, 1, 12)
    job(interval=3600, grace=0)
    clock(2026, 5, 1, 13, 1)
    tasks.tick()
    resolve(Incident.objects.get(), actor=ada)
    assert incidents_after_a_tick() == [("resolved", 1)]
    clock(2026, 5, 1, 14, 2)
    assert incidents_after_a_tick() == [("resolved", 1), ("", 1)]


def test_an_outage_during_a_warning_is_notified_again(db, configure):
    configure(notify=NotifyConfig(("json://127.0.0.1:1",)))
    for kind, severity, is_due in [
        ("degraded", "warning", 1),
        ("service_down", "critical", 1),
        ("service_down", "critical", 0),
    ]:
        report([Report(kind, severity, "nas", "web", signal="check:1")], actor=SYSTEM)
        assert Notification.objects.exclude(due_at=None).update(due_at=None) == is_due
