import ssl
from datetime import timedelta

from testbed.installation import Installation, eventually
from testbed.stubs import serving
from tests.incidents.test_certificates import certificate
from tests.incidents.test_pushes import KEY

CHECKS = """
[[check]]
name = "backup"
kind = "push"
target = "{key}"
node = "nas"
service = "backup"
interval = 1
grace = 0

[[check]]
name = "web"
kind = "http"
target = "{url}"
node = "nas"
service = "web"
interval = 1
verify_tls = false
"""


def test_on_the_embedded_stack_a_missed_push_and_a_certificate_are_one_incident_each(folder, template):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate(folder / "tls.pem", age=timedelta(88), left=timedelta(2)))
    with serving(lambda request: request.answer(200)) as web, Installation(folder, embedded=True) as server:
        accept = web.get_request
        web.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
        server.copy(template).environment["AILAB_TICK"] = "1"
        (folder / "checks.toml").write_text(CHECKS.format(key=KEY, url=web.url.replace("http", "https")))
        assert server.ailab("checks", "apply", folder / "checks.toml").returncode == 0

        def incidents():
            return server.sql("SELECT service, ending, count FROM incidents_incident ORDER BY service")

        server.start()
        eventually(lambda: incidents() == [("backup", "", 1), ("web", "", 1)])
        server.kill()
        server.sql("DELETE FROM incidents_tick")
        server.start()
        eventually(lambda: server.sql("SELECT 1 FROM incidents_tick"), 60)
        assert incidents() == [("backup", "", 1), ("web", "", 1)]
        server.sql("UPDATE incidents_check SET interval = 3600 WHERE kind = 'push'")
        server.client().post(f"/api/push/{KEY}").raise_for_status()
        context.load_cert_chain(certificate(folder / "tls.pem", age=timedelta(), left=timedelta(90)))
        eventually(lambda: incidents() == [("backup", "recovered", 2), ("web", "recovered", 2)])
