import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ailab.console.models import Notification
from ailab.core.audit import SYSTEM
from ailab.core.config.values import NotifyConfig
from incidents.actions import report
from incidents.models import Check, Incident
from incidents.reports import Report
from testbed.stubs import serving
from tests.incidents.test_pushes import incidents_after_a_tick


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
        assert renew(timedelta(1), timedelta(6)) == []
        assert renew(timedelta(4), timedelta(3)) == []
        assert renew(timedelta(88), timedelta(2)) == [("", 1)]
        assert "Its certificate expires on" in Incident.objects.get().message
        assert renew(timedelta(), timedelta(90)) == [("recovered", 2)]
        assert renew(timedelta(6), timedelta(1)) != [("recovered", 2)]


def test_an_outage_during_a_warning_is_notified_again(db, configure):
    configure(notify=NotifyConfig(("json://127.0.0.1:1",)))
    for kind, severity, is_due in [
        ("degraded", "warning", 1),
        ("service_down", "critical", 1),
        ("service_down", "critical", 0),
    ]:
        report([Report(kind, severity, "nas", "web", signal="check:1")], actor=SYSTEM)
        assert Notification.objects.exclude(due_at=None).update(due_at=None) == is_due
