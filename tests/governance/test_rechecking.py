import os

import pytest
from django.db import connection
from django.utils import timezone

from ailab.core.errors import Conflict, Forbidden, TooMany
from governance import actions
from governance.models import StandingApproval
from governance.proposals import standing
from governance.runs import runner
from modes.actions import write_mode
from modes.models import Transition

pytestmark = [pytest.mark.sandbox, pytest.mark.usefixtures("executing")]


@pytest.mark.parametrize("expires", [False, True])
def test_an_approval_does_not_outlive_its_period_of_execute(ada, propose, run, workspace, expires):
    proposal = actions.approve(propose("echo y > new.txt"), actor=ada)
    if expires:
        Transition.objects.update(expires_at=timezone.now())
    else:
        write_mode("plan", actor=ada)
    write_mode("execute", actor=ada, reason="again")
    assert "earlier period of execute" in run(proposal).decision_reason
    assert not (workspace / "new.txt").exists()


def test_extending_execute_keeps_an_approval(ada, propose, run):
    proposal = actions.approve(propose(), actor=ada)
    write_mode("execute", actor=ada, ttl=600)
    assert run(proposal).status == "executed"


@pytest.mark.parametrize("scope", ["plan", "reads"])
@pytest.mark.parametrize(
    "end",
    [
        lambda bob: standing.revoke(StandingApproval.objects.get().pk, actor=bob),
        lambda bob: StandingApproval.objects.update(expires_at=timezone.now()),
        lambda bob: bob.groups.clear(),
        lambda bob: bob.delete(),
    ],
    ids=["revoked", "expired", "demoted", "deleted"],
)
def test_a_queued_use_ends_with_its_standing_approval(bob, propose, run, scope, end):
    if scope == "plan":
        actions.approve_standing(propose(), actor=bob, hours=1)
    else:
        actions.approve(propose(), actor=bob, allow_reads_minutes=5)
    queued = propose()
    assert queued.status == "approved"
    end(bob)
    assert "which has ended" in run(queued).decision_reason


def test_a_renewed_standing_approval_keeps_its_queued_uses(ada, bot, propose, run):
    actions.allow_reads(bot, actor=ada, minutes=5)
    queued = propose()
    renewed = actions.allow_reads(bot, actor=ada, minutes=10)
    assert list(standing.in_force()) == [renewed]
    assert run(queued).status == "executed"


def test_standing_uses_count_towards_the_cap(ada, propose, monkeypatch):
    monkeypatch.setattr(actions, "MOST_PENDING", 3)
    actions.approve_standing(propose(), actor=ada, hours=1)
    propose(), propose()
    with pytest.raises(TooMany):
        propose()


def test_each_overwritten_file_must_have_been_there_when_it_was_proposed(ada, propose, workspace):
    (workspace / "a.txt").write_text("a")
    proposal = propose("echo y > a.txt; echo y > b.txt")
    assert proposal.latest.effects.overwrites == (str(workspace / "a.txt"),)
    (workspace / "b.txt").write_text("b")
    again = propose("echo y > a.txt; echo y > b.txt")
    assert "b.txt` has appeared" in actions.approve(proposal, actor=ada).decision_reason
    assert actions.approve(again, actor=ada).status == "approved"


@pytest.mark.parametrize("options", [{}, {"allow_reads_minutes": 5}, {"hours": 1}])
def test_no_path_is_resolved_under_the_audit_lock(ada, propose, monkeypatch, options):
    proposal, outside, depths = propose("cat app.log"), len(connection.atomic_blocks), []
    realpath = os.path.realpath

    def watched(*args, **kwargs):
        depths.append(len(connection.atomic_blocks))
        return realpath(*args, **kwargs)

    monkeypatch.setattr(os.path, "realpath", watched)
    (actions.approve_standing if "hours" in options else actions.approve)(proposal, actor=ada, **options)
    assert runner.claim(proposal.pk)
    assert set(depths) == {outside}


def test_an_edit_during_the_check_of_the_files_is_not_approved(api, ada, bob, propose, monkeypatch):
    proposal = propose("echo one")
    edit = {"id": proposal.pk, "command": "echo two"}
    monkeypatch.setattr(
        actions, "recheck_on_node", lambda proposal: api(bob).post("/api/commands/edit", edit)
    )
    with pytest.raises(Conflict, match="edited since"):
        actions.approve(proposal, actor=ada)


def test_approving_checks_who_decides_and_the_mode(ada, bot, vera, propose):
    for actor, proposal in ((bot, propose()), (vera, propose()), (ada, propose(actor=ada))):
        with pytest.raises(Forbidden):
            actions.approve(proposal, actor=actor)
    write_mode("plan", actor=ada)
    with pytest.raises(Conflict, match="plan mode"):
        actions.approve(propose(), actor=ada)
