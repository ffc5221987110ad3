"""The first release folded different fixes into one memory. Its own code stores some, and this one must part them."""

from testbed.installation import Installation, eventually
from tests.released import released_code

STORE = """
from ailab.core.actions import create_first_users
from incidents.actions import report, resolve, write_note
from incidents.reports import Report
from memory.actions import forget

admin = User.objects.get(username=create_first_users().username)
for note in ("The cache filled the SSD", "The database was locked", "A secret", "A mistake"):
    [incident] = report([Report("service_down", node="nas", service="wiki", message="Connection refused")])
    resolve(incident, actor=admin, note=note)
    if note.startswith("A "):
        forget(Memory.objects.filter(key=f"incident:{incident.pk}"), actor=admin)
write_note(incident, actor=admin, note="Renewed the certificate")
print(Memory.objects.kept().filter(collection="incidents").values("gist").distinct().count())
"""


def test_hidden_fixes_come_back_and_forgotten_ones_stay_forgotten(folder):
    with Installation(folder) as installation:
        installation.environment["PYTHONPATH"] = released_code(folder)
        assert installation.ailab("migrate").returncode == 0
        stored = installation.ailab("shell", "-c", STORE)
        assert stored.stdout.split()[-1] == "1", stored.stderr
        del installation.environment["PYTHONPATH"]
        agent = installation.start(command="web").member("bot", "agent")
        hits = eventually(lambda: agent.get("/api/incidents/search?q=wiki").json()["results"])
    expected = {"The cache filled the SSD", "The database was locked", "Renewed the certificate"}
    assert {hit["payload"]["note"] for hit in hits} == expected
