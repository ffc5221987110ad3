from datetime import timedelta

import pytest
from django.utils import timezone

from ailab.core.errors import Conflict
from ailab.core.models import AuditEntry
from governance import actions
from governance.models import Proposal, StandingApproval
from governance.proposals import standing
from modes.actions import write_mode
from modes.queries import read_mode


@pytest.mark.sandbox
def test_an_edit_is_judged_audited_and_told_to_the_agent(api, ada, bot, executing, propose, run, trail):
    proposal, post = propose("echo one"), api(ada).post
    assert post("/api/commands/edit", {"id": proposal.pk, "command": "sudo echo"}).status_code == 422
    edited = post("/api/commands/edit", {"id": proposal.pk, "command": "echo two"}).json()
    hashes = ["", proposal.latest.plan_hash, edited["plan_hash"]]
    assert [
        post("/api/commands/approve", {"id": proposal.pk, "plan_hash": each, "wait": 0}).status_code
        for each in hashes
    ] == [409, 409, 202]
    run(proposal)
    told = api(bot).get(f"/api/commands/{proposal.pk}").json()
    assert told["command"] == "echo two"
    assert told["original_command"] == "echo one"
    assert told["edited_by"] == "ada"
    assert told["result"]["output"] == "two\n"
    assert [event for event, _ in trail(actor="ada", proposal=proposal.pk)] == [
        "command_edit_refused",
        "command_edited",
        "command_approved",
    ]
    payload = AuditEntry.objects.get(event_type="command_edited").record["payload"]
    assert (payload["previous_command"], payload["command"]) == ("echo one", "echo two")
    assert post("/api/commands/edit", {"id": proposal.pk, "command": "echo three"}).status_code == 409


@pytest.mark.sandbox
def test_a_standing_approval_covers_one_plan_from_one_agent(
    api, ada, rival, executing, propose, run, trail, workspace
):
    actions.approve_standing(propose("wc -l *.log"), actor=ada, hours=2)
    again = propose("wc -l *.log")
    assert (run(again).status, trail(proposal=again.pk)[1]) == ("executed", ("command_approved", "ada"))
    assert [each.status for each in (propose("wc -l *.log", actor=rival), propose("wc -c *.log"))] == [
        "pending"
    ] * 2
    (workspace / "new.log").touch()
    assert propose("wc -l *.log").status == "pending"
    assert [each["uses"] for each in api(ada).get("/api/commands/standing").json()["approvals"]] == [1]


@pytest.mark.parametrize(
    "end",
    [
        lambda ada, granted: standing.revoke(granted.pk, actor=ada),
        lambda ada, granted: StandingApproval.objects.update(expires_at=timezone.now()),
        lambda ada, granted: write_mode("plan", actor=ada),
        lambda ada, granted: ada.groups.clear(),
    ],
)
def test_what_ends_a_standing_approval(ada, executing, propose, end):
    actions.approve_standing(propose("uptime"), actor=ada, hours=1)
    end(ada, StandingApproval.objects.get())
    assert propose("uptime").status == "pending"


@pytest.mark.parametrize(
    ("command", "dry_run"), [("echo a >> b", False), ("python3 check.py", True), ("cat .env", False)]
)
def test_only_reading_can_stand_approved(ada, executing, propose, command, dry_run):
    with pytest.raises(Conflict, match="just reads"):
        actions.approve_standing(propose(command, dry_run=dry_run), actor=ada, hours=1)
    assert Proposal.objects.get().status == "pending"


@pytest.mark.parametrize(("extend", "hours"), [(False, 0), (True, 4)])
def test_execute_is_extended_only_when_asked(ada, propose, extend, hours):
    write_mode("execute", actor=ada, reason="test", ttl=60)
    actions.approve_standing(propose("uptime"), actor=ada, hours=4, extend=extend)
    assert round((read_mode().expires_at - timezone.now()) / timedelta(hours=1)) == hours


def test_a_rejection_lasts_ten_minutes_and_then_shows_as_history(api, browse, ada, bot, propose):
    first = actions.reject(propose("uptime"), actor=ada, reason="Not during the backup")
    again = api(bot).post("/api/commands/propose", {"command": "uptime ", "reason": "please"}).json()
    assert again["success"] is False
    assert again["proposal"]["id"] == first.pk
    assert again["proposal"]["decision_reason"] == "Not during the backup"
    Proposal.objects.update(rejected_at=timezone.now() - timedelta(minutes=11))
    later = propose("uptime")
    assert later.status == "pending"
    assert "Not during the backup" in browse(ada).get(later.get_absolute_url()).text
