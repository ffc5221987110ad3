import itertools
import json
import shutil
import sys
from contextlib import contextmanager, suppress

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from ailab.core.models import AuditEntry, AuditHead
from ailab.core.text.cleaning import digest
from ailab.operation.background import write_mirrors
from ailab.operation.verification import Broken, verify
from governance import actions
from governance.models import Proposal
from modes.actions import write_mode


@pytest.fixture
def mirror(settings, ada, propose):
    """The audit mirror, up to date with a short history."""
    actions.reject(propose("echo año"), actor=ada, reason="line\u2028separator")
    propose("df -h")
    write_mode("build", actor=ada)
    write_mirrors()
    return settings.AILAB.mirrors / "governance_audit.jsonl"


def sql(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def roll_back_to(seq):
    sql("DELETE FROM core_auditentry WHERE seq > %s", seq)
    AuditHead.objects.update(seq=seq, hash=AuditEntry.objects.get(seq=seq).hash)


@pytest.mark.postgresql
def test_the_mirrors_equal_the_database(mirror, api, vera):
    client = api(vera)
    write_mirrors()
    assert lines(mirror) == client.get("/api/audit").json()["entries"][::-1]
    assert lines(mirror.with_name("current_mode.json")) == [client.get("/api/mode").json()]
    assert (
        lines(mirror.with_name("command_proposals.jsonl"))
        == client.get("/api/commands/history").json()["proposals"][::-1]
    )


def test_a_changed_proposal_is_appended(mirror, ada, propose):
    actions.reject(propose("df -h"), actor=ada)
    write_mirrors()
    assert [line["status"] for line in lines(mirror.with_name("command_proposals.jsonl"))] == [
        "rejected",
        "pending",
        "rejected",
    ]


def test_verify_prints_the_head(mirror, capsys):
    call_command("audit", "verify")
    assert capsys.readouterr().out.split()[-1] == AuditEntry.objects.last().hash


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE core_auditentry SET body = replace(body, 'ada', 'eve') WHERE seq = %s",
        "UPDATE core_auditentry SET body = 'junk' WHERE seq = %s",
        "UPDATE core_auditentry SET actor = 'eve' WHERE seq = %s",
        "UPDATE core_auditentry SET timestamp = '2001-01-01 00:00:00' WHERE seq = %s",
        "DELETE FROM core_auditentry WHERE seq = %s",
        "DELETE FROM core_auditentry WHERE seq >= %s",
    ],
)
@pytest.mark.parametrize("which", ["first", "last"])
@pytest.mark.postgresql
def test_an_edited_or_removed_row_is_named(mirror, statement, which):
    seq = getattr(AuditEntry.objects, which)().seq
    sql(statement, seq)
    with pytest.raises(CommandError, match=f"entry {seq} "):
        call_command("audit", "verify")


def test_an_edit_with_a_fresh_hash_breaks_the_next_link(mirror):
    body = AuditEntry.objects.get(seq=1).body.replace("ada", "eve")
    sql("UPDATE core_auditentry SET body = %s, hash = %s WHERE seq = 1", body, digest(body))
    with pytest.raises(Broken, match="entry 2 does not follow"):
        verify()


@pytest.mark.postgresql
def test_the_mirror_betrays_a_rolled_back_database_until_acknowledged(mirror, trail):
    evidence = mirror.read_bytes()
    roll_back_to(3)
    for _ in range(2):
        with pytest.raises(Broken, match="entry 4 "):
            verify()
        write_mirrors()
    assert mirror.read_bytes() == evidence
    call_command("audit", "acknowledge", "--reason", "restored a backup")
    assert verify().entries == len(lines(mirror))
    assert [path.read_bytes() for path in mirror.parent.glob("*.kept")] == [evidence]
    assert len(trail(event_type="mirror_diverged")) == len(trail(event_type="mirror_acknowledged")) == 1


def test_rolling_back_both_is_caught_by_a_head_kept_elsewhere(mirror):
    early, late = AuditEntry.objects.get(seq=2).hash, verify().head
    roll_back_to(3)
    mirror.unlink()
    verify(early)
    with pytest.raises(Broken, match="rolled back"):
        verify(late)


@pytest.mark.parametrize("position", [0, -1])
def test_an_edited_mirror_line_is_named_and_kept(mirror, position):
    rows = mirror.read_bytes().splitlines()
    rows[position] = rows[position].replace(b"ada", b"eve")
    mirror.write_bytes(edited := b"\n".join(rows))
    write_mirrors()
    with pytest.raises(Broken, match=f"entry {position % len(rows) + 1} differs"):
        verify()
    assert mirror.read_bytes() == edited


@pytest.mark.parametrize("heal", [verify, write_mirrors])
@pytest.mark.parametrize("how", ["missing", "short", "torn last line"])
def test_a_short_or_missing_mirror_is_healed_and_that_is_audited(mirror, how, heal):
    whole = mirror.read_bytes()
    if how == "missing":
        mirror.unlink()
    else:
        mirror.write_bytes(whole[:-30] if how == "torn last line" else b"".join(whole.splitlines(True)[:2]))
    heal()
    assert mirror.read_bytes().startswith(whole)
    assert AuditEntry.objects.get(event_type="mirror_healed").record["payload"]["how"] == how
    assert verify().entries == len(lines(mirror))


@pytest.mark.parametrize("name", ["command_proposals.jsonl", "current_mode.json"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_the_other_mirrors_are_rebuilt(mirror, name, damage, trail):
    whole = mirror.with_name(name).read_bytes()
    damage(mirror.with_name(name))
    write_mirrors()
    assert mirror.with_name(name).read_bytes() == whole
    assert len(trail(event_type="mirror_healed")) == 1


@contextmanager
def interrupted(step, interruption):
    """Interrupts the block before its nth call to the system. The list says whether it made that many."""
    calls, happened = itertools.count(), []

    def watch(frame, event, function):
        if event == "c_call" and function.__module__ in ("posix", "io", "_io") and next(calls) == step:
            happened.append(interruption())

    sys.setprofile(watch)
    try:
        yield happened
    finally:
        sys.setprofile(None)


def delete_folder(folder):
    shutil.rmtree(folder)


def delete_files(folder):
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("delete", [delete_folder, delete_files])
def test_mirrors_deleted_at_any_moment_of_a_write_are_healed(mirror, ada, propose, trail, delete):
    proposals, mode = mirror.with_name("command_proposals.jsonl"), mirror.with_name("current_mode.json")
    for step in itertools.count():
        propose(f"echo {step}")
        current = write_mode(("plan", "build")[step % 2], actor=ada)
        before = len(trail(event_type="mirror_healed"))
        with interrupted(step, lambda: delete(mirror.parent)) as happened, suppress(OSError):
            write_mirrors()
        if not happened:
            break
        write_mirrors()
        write_mirrors()
        assert [line["seq"] for line in lines(mirror)] == list(range(1, AuditEntry.objects.count() + 1))
        assert {line["id"] for line in lines(proposals)} == set(Proposal.objects.values_list("pk", flat=True))
        assert lines(mode)[0]["mode"] == current.mode
        # The mode's file may be deleted just as a new one replaces it, and then nothing was lost.
        assert len(trail(event_type="mirror_healed")) - before in (2, 3)
    assert step > 10


def test_ordinary_lag_is_not_reported_as_healing(mirror, propose, trail):
    propose("id")
    verify()
    write_mirrors()
    assert trail(event_type="mirror_healed") == []


def test_a_file_that_was_there_first_is_kept(db, settings):
    settings.AILAB.mirrors.mkdir()
    (settings.AILAB.mirrors / "command_proposals.jsonl").write_text("older")
    write_mirrors()
    assert [path.read_text() for path in settings.AILAB.mirrors.glob("*.kept")] == ["older"]


def test_the_orm_cannot_change_entries(mirror):
    entry = AuditEntry.objects.first()
    for change in (
        entry.delete,
        AuditEntry.objects.all().delete,
        lambda: AuditEntry.objects.update(actor="x"),
    ):
        with pytest.raises(TypeError):
            change()


@pytest.mark.postgresql
def test_the_route_filters_by_event_actor_proposal_and_time(mirror, api, vera):
    entry, client = AuditEntry.objects.get(event_type="command_rejected"), api(vera)

    def total(**query):
        return client.get("/api/audit", query).json()["total"]

    assert total(event_type="command_proposed") == total(actor="bot") == total(proposal=entry.proposal) == 2
    assert total(until=entry.timestamp.isoformat()) == entry.seq - 1
    assert total(since=entry.timestamp.timestamp(), actor="ada") == 2
    assert client.get("/api/audit?since=yesterday").json()["error"].startswith("since: ")
