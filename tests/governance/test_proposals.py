from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission
from django.utils import timezone

from ailab.core.actions import ensure_user
from ailab.core.models import AuditEntry, ExecutionProfile, User
from ailab.core.roles import Role
from governance import actions
from governance.models import Proposal, Revision, Run
from governance.runs import recording, runner
from modes.actions import write_mode

pytestmark = [pytest.mark.usefixtures("workspace"), pytest.mark.postgresql]
PROPOSE = "/api/commands/propose"


def test_check_answers_in_any_mode_and_stores_nothing(api, ada, bot):
    write_mode("readonly", actor=ada)
    client = api(bot)
    entries = AuditEntry.objects.count()
    answer = client.post("/api/commands/check", {"command": "ls *.log"}).json()
    assert (answer["allowed"], answer["risk"]) == (True, "low")
    assert answer["plan"]["stages"][0]["argv"] == ["ls", "app.log", "año 2026.log"]
    assert client.post("/api/commands/check", {"command": ""}).json()["allowed"] is False
    assert (Proposal.objects.count(), AuditEntry.objects.count()) == (0, entries)


def test_parameters_may_come_in_the_query_string(api, bot):
    response = api(bot).post(
        f"{PROPOSE}?command=df+-h&reason=¿espacio?&risk=medium&dry_run=true&timeout=5", ""
    )
    proposal = response.json()["proposal"]
    assert response.status_code == 201
    expected = {
        "command": "df -h",
        "reason": "¿espacio?",
        "risk": "medium",
        "assessed_risk": "low",
        "status": "pending",
    }
    assert proposal.items() >= expected.items()
    assert (proposal["plan"]["dry_run"], proposal["plan"]["timeout"]) == (True, 5)
    assert proposal["expires_at"] - proposal["created_at"] == pytest.approx(24 * 3600, abs=1)


def test_a_refusal_is_stored_audited_and_explained(api, bot, trail):
    response = api(bot).post(PROPOSE, {"command": "docker ps"})
    assert (response.status_code, response.json()["code"]) == (422, "refused")
    assert "`docker` (stage 1) is forbidden" in response.json()["error"]
    assert trail(proposal=Proposal.objects.get(status="refused").pk) == [("command_refused", "bot")]


def test_proposing_in_readonly_is_a_conflict_and_is_audited(api, ada, bot, trail):
    write_mode("readonly", actor=ada)
    response = api(bot).post(PROPOSE, {"command": "ls"})
    assert (response.status_code, response.json()["code"]) == (409, "wrong_mode")
    assert trail()[-1] == ("command_refused", "bot")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ("{", "body"),
        ("[]", "body"),
        (b"\xff{}", "body"),
        ("[" * 100_000, "body"),
        ('{"command": "ls", "timeout": NaN}', "body"),
        ({}, "command"),
        ({"command": 5}, "command"),
        ({"command": None}, "command"),
        ({"command": ["ls"]}, "command"),
        ({"command": "ls\x00"}, "command"),
        ({"command": "ls \ud800"}, "command"),
        ({"command": "ls", "reason": "\udfff"}, "reason"),
        ({"command": "ls", "reason": "x" * 4001}, "reason"),
        ({"command": "ls", "risk": {}}, "risk"),
        ({"command": "ls", "dry_run": "perhaps"}, "dry_run"),
        ({"command": "ls", "dry_run": []}, "dry_run"),
        ({"command": "ls", "timeout": 0}, "timeout"),
        ({"command": "ls", "timeout": True}, "timeout"),
        ({"command": "ls", "timeout": 10**30}, "timeout"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_input_is_a_400_that_names_the_field(api, bot, body, field):
    response = api(bot).post(PROPOSE, body)
    assert response.status_code == 400
    assert response.json()["error"].startswith(f"{field}: ")


def test_an_overlong_command_is_too_large(api, bot):
    assert api(bot).post(PROPOSE, {"command": "echo " + "x" * (16 * 1024 - 5)}).status_code == 201
    assert api(bot).post(PROPOSE, {"command": "echo " + "x" * (16 * 1024 - 4)}).status_code == 413


def test_an_identical_pending_proposal_is_returned_to_the_same_agent_only(api, bot, rival, ada, propose):
    first = propose("df -h")
    again = api(bot).post(PROPOSE, {"command": "df  -h", "reason": "again"})
    assert (again.status_code, again.json()["proposal"]["id"]) == (200, first.pk)
    assert propose("df -h", actor=rival) != first
    actions.cancel(first, actor=ada)
    assert propose("df -h") != first


def test_an_idempotency_key_survives_the_decision_and_fits_one_request(api, bot, ada):
    def send(command):
        return api(bot).post(PROPOSE, {"command": command}, headers={"Idempotency-Key": "k1"})

    first = send("ls").json()["proposal"]["id"]
    actions.reject(Proposal.objects.get(), actor=ada)
    assert send("ls").json()["proposal"]["id"] == first
    assert send("pwd").status_code == 409


def test_an_agent_may_have_200_pending(api, bot, rival, propose):
    for number in range(200):
        propose(f"echo {number}")
    assert api(bot).post(PROPOSE, {"command": "ls"}).status_code == 429
    assert api(bot).post(PROPOSE, {"command": "echo 7"}).status_code == 200
    assert api(rival).post(PROPOSE, {"command": "ls"}).status_code == 201


def test_profiles_limit_what_is_proposed(propose):
    ExecutionProfile.objects.create(name="reader", allow_write=False, max_timeout=10)
    reader = ensure_user("reader", Role.AGENT, profile="reader", actor="test")
    locked = ensure_user("locked", Role.AGENT, profile="production", actor="test")
    assert "allows no commands" in propose("ls", actor=locked).decision_reason
    assert "allows no writes" in propose("ls > out", actor=reader).decision_reason
    assert "120 seconds at most" in propose("ls", timeout=121).decision_reason
    assert propose("ls > out", actor=reader, dry_run=True).latest.plan.timeout == 10


def test_an_unknown_node_is_refused(propose):
    assert "no node called `nas`" in propose("ls", node="nas").decision_reason


def test_an_agent_cannot_read_a_file_by_proposing_it_as_a_script(api, bot, ada):
    body = {"command": "python3 app.log", "dry_run": True}
    assert "ERROR one" not in api(bot).post("/api/commands/check", body).text
    assert "ERROR one" not in api(bot).post(PROPOSE, body).text
    assert "ERROR one" in api(ada).get("/api/commands/pending").text


def test_an_agent_sees_and_cancels_only_its_own(api, bot, rival, propose):
    proposal = propose()
    assert api(rival).get(f"/api/commands/{proposal.pk}").status_code == 404
    assert api(rival).post(f"/api/commands/cancel?id={proposal.pk}").status_code == 404
    assert api(rival).get("/api/commands/history").json()["total"] == 0
    assert api(bot).post(f"/api/commands/cancel?id={proposal.pk}").json()["status"] == "cancelled"
    assert api(bot).post(f"/api/commands/cancel?id={proposal.pk}").status_code == 409


def test_history_filters_and_pages_newest_first(api, vera, ada, propose, django_assert_max_num_queries):
    made = [propose(line) for line in ("ls", "docker ps", "pwd", "id")]
    actions.reject(made[2], actor=ada)
    client = api(vera)
    with django_assert_max_num_queries(8):
        answer = client.get("/api/commands/history?status=pending&status=rejected&limit=2&offset=1").json()
    assert (answer["total"], [each["command"] for each in answer["proposals"]]) == (3, ["pwd", "ls"])
    assert "pending, approved" in client.get("/api/commands/history?status=odd").json()["error"]
    assert client.get("/api/commands/history?limit=1001").status_code == 400


def test_a_rejections_reason_reaches_the_agent(api, ada, bot, propose):
    proposal = propose()
    answer = api(ada).post(f"/api/commands/reject?id={proposal.pk}&reason=ahora+no").json()
    assert (answer["success"], answer["id"], answer["status"]) == (True, proposal.pk, "rejected")
    seen = api(bot).get(f"/api/commands/{proposal.pk}?wait=600").json()
    assert (seen["decision_reason"], seen["decided_by"]) == ("ahora no", "ada")


def test_an_overdue_proposal_is_expired_before_any_sweep(api, ada, executing, propose, trail):
    proposal = propose()
    Proposal.objects.update(expires_at=timezone.now())
    assert api(ada).get("/api/commands/pending").json()["total"] == 0
    assert api(ada).get("/api/commands/history?status=expired").json()["proposals"][0]["status"] == "expired"
    assert api(ada).post(f"/api/commands/approve?id={proposal.pk}").status_code == 409
    runner.sweep()
    runner.sweep()
    assert trail(proposal=proposal.pk) == [("command_proposed", "bot"), ("command_expired", "(system)")]


def test_approving_outside_execute_is_a_conflict_and_leaves_it_pending(api, ada, propose):
    assert api(ada).post(f"/api/commands/approve?id={propose().pk}").json()["code"] == "wrong_mode"
    assert Proposal.objects.get().status == "pending"


def test_nothing_is_approved_where_the_kernel_cannot_confine(api, ada, executing, propose, monkeypatch):
    monkeypatch.setattr("machine.node.this_node.obstacle", lambda: "No Landlock.")
    response = api(ada).post(f"/api/commands/approve?id={propose().pk}")
    assert (response.status_code, Proposal.objects.get().status) == (503, "pending")
    assert "No Landlock" in response.json()["error"]


@pytest.mark.sandbox
@pytest.mark.usefixtures("executing")
class TestApproval:
    def test_an_approved_command_runs_once_and_is_audited(self, api, ada, propose, run, trail):
        proposal = propose("grep ERROR app.log")
        assert api(ada).post(f"/api/commands/approve?id={proposal.pk}&wait=0").status_code == 202
        assert api(ada).post(f"/api/commands/approve?id={proposal.pk}&wait=0").status_code == 409
        run(proposal)
        assert (run(proposal).status, run(proposal).result.output) == ("executed", "ERROR one\nERROR two\n")
        assert trail(proposal=proposal.pk) == [
            ("command_proposed", "bot"),
            ("command_approved", "ada"),
            ("sandbox_execution_started", "(system)"),
            ("sandbox_execution_finished", "(system)"),
        ]
        for entry in AuditEntry.objects.all():
            assert entry.record["payload"]["policy_version"].startswith("execute-v1+")
            assert entry.record["payload"]["confinement"].endswith("+seccomp")
            assert "ERROR one" not in entry.body

    def test_a_nonzero_exit_is_a_failure(self, ada, propose, run):
        ended = run(actions.approve(propose("ls missing"), actor=ada))
        assert (ended.status, ended.result.exit_code) == ("failed", 2)

    def test_approving_ones_own_takes_a_separate_permission(self, api, ada, propose):
        url = f"/api/commands/approve?id={propose(actor=ada).pk}&wait=0"
        assert api(ada).post(url).status_code == 403
        ada.user_permissions.add(Permission.objects.get(codename="approve_own"))
        assert api(ada).post(url).status_code == 202

    def test_another_plans_hash_is_a_conflict(self, api, ada, propose):
        assert (
            api(ada).post("/api/commands/approve", {"id": propose().pk, "plan_hash": "0" * 64}).status_code
            == 409
        )

    def test_changes_to_a_script_after_its_proposal_never_run(self, ada, propose, run, workspace):
        proposal = propose("python3 check.py", dry_run=True)
        (workspace / "check.py").write_text("print('changed before approval')")
        actions.approve(proposal, actor=ada)
        (workspace / "check.py").write_text("print('changed after approval')")
        assert run(proposal).result.output == "checked\n"

    def test_a_file_made_after_the_proposal_does_not_join_a_pattern(self, ada, propose, run, workspace):
        proposal = propose("echo a*.log")
        (workspace / "another.log").touch()
        assert run(actions.approve(proposal, actor=ada)).result.output == "app.log año 2026.log\n"

    @pytest.mark.parametrize("when", ["before approval", "before the run"])
    @pytest.mark.parametrize("change", ["profile", "user", "path", "policy", "plan"])
    def test_what_changed_since_the_proposal_refuses_it(
        self, ada, propose, run, workspace, configure, change, when
    ):
        configure(policy_packs=("diagnostics",))
        proposal = propose("sort app.log")
        if when == "before the run":
            actions.approve(proposal, actor=ada)
        match change:
            case "profile":
                ExecutionProfile.objects.update(allow_shell=False)
            case "user":
                User.objects.filter(username="bot").update(is_active=False)
            case "path":
                (workspace / "outside-link").replace(workspace / "app.log")
            case "policy":
                configure(policy_packs=())
            case "plan":
                Revision.objects.update(plan_json=proposal.latest.plan_json.replace("app.log", "check.py"))
        ended = run(proposal) if when == "before the run" else actions.approve(proposal, actor=ada)
        assert (ended.status, ended.result) == ("refused", None)

    def test_the_runner_checks_the_mode_again(self, ada, propose, run):
        proposal = actions.approve(propose(), actor=ada)
        write_mode("plan", actor=ada)
        assert "cannot be run in plan mode" in run(proposal).decision_reason

    def test_a_status_without_a_decision_runs_nothing(self, propose, run):
        proposal = propose()
        assert run(proposal).status == "pending"
        Proposal.objects.update(status="approved")
        assert run(proposal).status == "refused"

    def test_a_silent_run_is_given_up_and_never_retried(self, ada, propose, run):
        proposal = actions.approve(propose(), actor=ada)
        runner.claim(proposal.pk)
        runner.sweep()
        assert run(proposal).status == "running"
        Run.objects.update(heartbeat_at=timezone.now() - timedelta(minutes=1), output="so far")
        runner.sweep()
        runner.sweep()
        assert run(proposal).status == "running"
        runner.suspects.update({each: since - 5 for each, since in runner.suspects.items()})
        runner.sweep()
        ended = run(proposal)
        assert (ended.status, ended.result.exit_code, ended.result.output) == ("failed", None, "so far")

        recording.finish(proposal, exit_code=0, output="all of it", errors="")
        late = run(proposal)
        assert (late.status, late.result.output, late.result.errors) == ("executed", "all of it", "")
        assert AuditEntry.objects.last().record["payload"]["late"] is True


@pytest.mark.parametrize("name", ["dryrun", "dry-run", "dryRun", "DRY_RUN"])
def test_a_misspelt_dry_run_is_not_a_real_run(api, bot, workspace, name):
    answer = api(bot).post("/api/commands/propose", {"command": "echo x > x", name: True})
    assert answer.status_code == 400
    assert "Did you mean dry_run?" in answer.json()["error"]
    assert (
        api(bot).post("/api/commands/propose", {"command": "uname", "proposed_by": "llm"}).status_code == 201
    )


def test_a_file_that_appeared_since_the_assessment_is_not_overwritten(ada, executing, propose, workspace):
    proposal = propose("echo x > fresh.txt")
    (workspace / "fresh.txt").write_text("precious")
    refused = actions.approve(proposal, actor=ada)
    assert refused.status == "refused"
    assert "has appeared" in refused.decision_reason
    assert actions.approve(propose("echo x > fresh.txt"), actor=ada).status == "approved"


def test_attempts_that_store_no_proposal_are_audited(api, bot, trail, workspace):
    assert api(bot).post("/api/commands/propose", {"command": "a" * 20_000}).status_code == 413
    assert api(bot).post("/api/commands/approve?id=1").status_code == 403
    assert trail(actor="bot") == [("command_refused", "bot"), ("access_denied", "bot")]
