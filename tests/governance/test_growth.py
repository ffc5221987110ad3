"""What keeps a year from filling the disk, and what is never deleted."""

import zipfile
from datetime import timedelta

import pytest
from django.utils import timezone

from ailab.console import _retention, tasks
from ailab.core.config import BackupConfig, KeepConfig
from ailab.core.errors import Conflict, Misconfigured, TooMany
from ailab.core.models import AuditEntry
from governance import _refusals, actions, memories
from governance.background import write_mirrors
from governance.models import Proposal
from governance.nodes import this_node
from governance.verification import Broken, verify
from incidents.models import Event, Evidence, Incident, RoutingRecord
from memory.models import Gist, Memory
from modes.actions import write_mode


@pytest.fixture
def later(monkeypatch):
    def by(**span):
        moment = timezone.now() + timedelta(**span)
        monkeypatch.setattr(timezone, "now", lambda: moment)

    return by


def test_the_same_refusal_is_stored_once(api, bot, workspace, trail, later):
    def refuse(command="sudo ls"):
        answer = api(bot).post("/api/commands/propose", {"command": command})
        assert answer.status_code == 422
        return answer.json()["proposal"]["id"]

    [first] = {refuse() for _ in range(5)}
    assert [event for event, _ in trail(proposal=first)] == ["command_refused", "command_repeated"]
    assert refuse("sudo id") != first
    later(minutes=11)
    assert refuse() != first


def test_a_proposal_that_is_turned_away_again_is_audited_once(propose, ada, trail):
    write_mode("readonly", actor=ada)
    for _ in range(5):
        with pytest.raises(Conflict):
            propose("uname")
    assert len(trail(event_type="command_refused")) == 1


def test_refusals_are_rationed_and_good_proposals_are_not(propose, rival, monkeypatch, trail, later):
    monkeypatch.setattr(_refusals, "MOST_REFUSALS", 3)
    for number in range(3):
        propose(f"sudo ls {number}")
    for number in range(3, 9):
        with pytest.raises(TooMany, match="This one: `sudo`"):
            propose(f"sudo ls {number}")
    assert len(trail(event_type="command_refused")) == 4
    assert propose("uname").status == "pending"
    assert propose("sudo ls", actor=rival).status == "refused"
    later(minutes=61)
    assert propose("sudo ls 9").status == "refused"


@pytest.mark.sandbox
def test_pruning_keeps_audit_entries_notes_and_fixes(
    outage, repair, propose, run, ada, fail, fixed, later, configure, browse
):
    repaired, restart = outage(), repair("restart-toy")
    ran = run(actions.approve(propose("uname"), actor=ada))
    noted = fixed(["ERROR: the index is torn"], "Rebuilt the index")
    forgettable = fail(["ERROR: a hiccup"], service="mail")
    fail([], service="mail", event_type="recovered")
    still_open = fail(["ERROR: ongoing"], service="dns")
    RoutingRecord.objects.create(timestamp=timezone.now(), success=True)
    memories.catch_up()
    later(days=40)
    entries = AuditEntry.objects.count()
    tasks.keep_house()
    configure(keep=KeepConfig(50, 50, 50, 50, 50))
    assert _retention.prune() == {}
    assert AuditEntry.objects.count() == entries

    configure(keep=KeepConfig(output=30, evidence=30))
    assert _retention.prune() == {"output": 2, "evidence": 1}
    assert "deleted" in Proposal.objects.get(pk=ran.pk).run.errors
    assert set(Evidence.objects.values_list("incident", flat=True)) == {noted.pk, still_open.pk}

    configure(keep=KeepConfig(30, 30, 30, 30, 30))
    tasks.keep_house()
    assert list(Proposal.objects.all()) == [restart]
    assert set(Incident.objects.all()) == {repaired, noted, still_open}
    assert set(Event.objects.values_list("incident", flat=True)) == {still_open.pk}
    assert not RoutingRecord.objects.exists()
    keys = set(Memory.objects.values_list("key", flat=True))
    assert {f"incident:{noted.pk}", f"incident:{repaired.pk}"} <= keys
    assert not {f"incident:{forgettable.pk}", f"command:{ran.pk}"} & keys
    assert not Gist.objects.filter(copies__isnull=True).exists()
    assert verify().entries == entries + 2
    for path in (
        f"/ops/incidents/{noted.pk}",
        f"/ops/incidents/{repaired.pk}",
        restart.get_absolute_url(),
        "/ops/incidents",
    ):
        assert browse(ada).get(path).status_code == 200


def test_mirrors_are_rotated_and_still_bear_witness(propose, configure, settings):
    configure(keep=KeepConfig(mirror_mb=1, mirror_files=2))
    mirror = settings.AILAB.mirrors / "governance_audit.jsonl"
    for number in range(65):
        for again in range(3):
            propose(f"echo {number} {again} {'x' * 16_000}")
        write_mirrors()
    older, newer = sorted(mirror.parent.glob("governance_audit.jsonl.*"))
    assert 1_000_000 <= older.stat().st_size < 1_100_000
    assert len(list(mirror.parent.glob("command_proposals.jsonl.*"))) == 2
    assert verify().entries == int(newer.suffix[1:]) + len(mirror.read_text().splitlines())
    whole = mirror.read_text()
    mirror.unlink()
    write_mirrors()
    assert mirror.read_text() == whole
    mirror.write_text(whole.replace("echo 64", "echo 46"))
    with pytest.raises(Broken, match="differs"):
        verify()


def test_scheduled_backups_keep_the_last_few_and_a_failure_is_one_incident(
    transactional_db, folder, configure, later
):
    configure(backup=BackupConfig(backups := folder / "backups", keep=2))
    for _ in range(2):
        tasks.keep_house()
        later(hours=1)
    incident = Incident.objects.get()
    assert incident.count == 1
    assert f"There is no folder {backups}" in incident.message
    backups.mkdir()
    (backups / "mine.zip").touch()
    for _ in range(3):
        tasks.keep_house()
        tasks.keep_house()
        later(days=1)
    assert Incident.objects.get().ending == "recovered"
    *made, mine = sorted(backups.iterdir())
    assert [zipfile.is_zipfile(each) for each in made] == [True, True]
    assert mine.name == "mine.zip"


def test_backups_may_not_lie_where_commands_can_read(folder, configure):
    configure(backup=BackupConfig(folder / "lab/backups"))
    with pytest.raises(Misconfigured, match="AILAB_BACKUP_FOLDER"):
        this_node.policy()
