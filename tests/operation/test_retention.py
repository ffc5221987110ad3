"""What keeps a year from filling the disk, and what is never deleted."""

import shutil

import pytest
from django.utils import timezone

from ailab.core.config.values import KeepConfig
from ailab.core.models import AuditEntry
from ailab.operation import retention, tasks
from ailab.operation.background import write_mirrors
from ailab.operation.verification import Broken, verify
from governance import actions
from governance.models import Proposal
from governance.proposals import memories
from incidents.models import Event, Evidence, Incident, RoutingRecord
from memory.actions import forget
from memory.models import Gist, Memory


@pytest.mark.sandbox
@pytest.mark.postgresql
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
    assert retention.prune() == {}
    assert AuditEntry.objects.count() == entries

    configure(keep=KeepConfig(output=30, evidence=30))
    assert retention.prune() == {"output": 2, "evidence": 1}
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


@pytest.mark.sandbox
def test_what_is_pruned_or_forgotten_leaves_the_mirrors(
    propose, run, ada, admin, executing, configure, later, settings
):
    def mirrored():
        write_mirrors()
        return "".join(each.read_text() for each in settings.AILAB.mirrors.glob("command_proposals.jsonl*"))

    old = run(actions.approve(propose("cat app.log"), actor=ada))
    assert "ERROR one" in mirrored()
    shutil.copy(mirror := settings.AILAB.mirrors / "command_proposals.jsonl", f"{mirror}.{1:012}")
    later(days=40)
    unwanted = run(actions.approve(propose("echo private"), actor=ada))
    memories.catch_up()
    assert "echo private" in mirrored()
    configure(keep=KeepConfig(output=30))
    retention.prune()
    assert "ERROR one" not in mirrored()
    forget(Memory.objects.filter(key=f"command:{unwanted.pk}"), actor=admin)
    assert "private" not in mirrored()
    assert old.pk in mirrored()
