"""Proposals and a standing approval that the released code left waiting. Never edit the fixture."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from machine.node import this_node
from machine.policy.plan import Plan
from machine.sandbox.workspace import prepare_workspace
from testbed.installation import Installation

FIXTURE = Path(__file__).with_name("waiting-0.1.0")
RECORDED = json.loads((FIXTURE / "answers.json").read_text(encoding="utf-8"))


def test_a_version_1_plan_keeps_its_hash():
    assert (
        RECORDED["queued"]["plan_hash"] == "b742fd4d4b78d4975e6978a5d93c2fe98651c2f63f75ef6e0914ff827332810f"
    )
    for proposal in (RECORDED["queued"], *RECORDED["pending"].values()):
        assert Plan.from_json(json.dumps(proposal["plan"])).hash == proposal["plan_hash"]


@pytest.fixture
def upgraded(folder):
    """The plans name their workspace, so it is where it was. Only the expiry dates are moved."""
    workspace = Path(RECORDED["workspace"])
    prepare_workspace(str(workspace), this_node.account())
    (workspace / "a.txt").write_text("old\n")
    (workspace / "a.txt").chmod(0o666)
    with Installation(folder, embedded=True) as installation:
        with tarfile.open(FIXTURE / "state.tar.gz") as archive:
            archive.extractall(installation.home)
        for table in ("governance_proposal", "governance_standingapproval"):
            installation.sql(f"UPDATE {table} SET expires_at = datetime('now', '+1 hour')")
        installation.sql("DELETE FROM core_node")
        installation.environment["AILAB_WORKSPACE"] = str(workspace)
        yield installation.start()
    shutil.rmtree(workspace)


@pytest.mark.sandbox
def test_what_waited_runs_after_the_upgrade_and_the_standing_approval_still_applies(upgraded):
    agent, approver = upgraded.client(RECORDED["agent"]), upgraded.client(RECORDED["approver"])
    workspace = Path(RECORDED["workspace"])
    (workspace / "b.txt").write_text("appeared\n")
    answers = {
        name: approver.post(
            "/api/commands/approve", json={"id": each["id"], "plan_hash": each["plan_hash"], "wait": 50}
        ).json()
        for name, each in RECORDED["pending"].items()
    }
    assert answers["reads"]["result"]["output"] == "año\ndone\n"
    assert (workspace / "a.txt").read_text() == "new\n"
    assert "has appeared" in answers["creates"]["error"]

    queued = agent.get(f"/api/commands/{RECORDED['queued']['id']}?wait=50").json()
    assert queued["status"] == "executed"
    assert queued["standing"] == 1
    again = agent.post("/api/commands/propose", json={"command": queued["command"]}).json()["proposal"]
    assert again["plan_hash"] == queued["plan_hash"]
    assert again["standing"] == 1
