"""Backups and restores that are cut short, and what a restore must not bring back."""

import json
import re
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from testbed.installation import Installation

# Runs `ailab`, and dies as in a power cut when that function is reached.
CUT_SHORT = """
import os, sys
from ailab.cli import main
name = sys.argv.pop(1)
def trace(frame, event, argument):
    if frame.f_code.co_name == name and "backup" in frame.f_code.co_filename:
        os._exit(9)
sys.settrace(trace)
main()
"""
MEMBERS = """
from ailab.core.actions import create_token, ensure_user
from ailab.core.roles import Role
from governance.link import membership
from machine.node.join_code import Code
from machine.node.messages import Joining
for name in ("bob", "eve", "tom"):
    create_token(ensure_user(name, Role.APPROVER, actor="test"), actor="test")
membership.admit(Joining(secret=Code.read(membership.invite("nas", actor="test").code).secret, credential="c" * 43))
"""
REVOKING = """
from ailab.core.actions import revoke_token
from governance.link import membership
revoke_token(Token.objects.get(user__username="bob"), actor="test")
User.objects.filter(username="eve").update(is_active=False)
User.objects.get(username="tom").groups.clear()
membership.remove("nas", actor="test")
"""
LIVE = """
SELECT username FROM core_user JOIN core_token ON core_token.user_id = core_user.id
WHERE is_active AND revoked_at IS NULL AND core_user.id IN (SELECT user_id FROM core_user_groups)
UNION SELECT name FROM core_joinednode
"""


def cut_short(installation, function, *arguments):
    command = [installation.python, "-P", "-c", CUT_SHORT, function, *arguments]
    assert subprocess.run(command, env=installation.environment).returncode == 9


@pytest.mark.postgresql
def test_a_restore_that_was_cut_short_must_be_run_again_and_keeps_what_was_revoked(installation, folder):
    assert installation.ailab("token", "create", "ada", "--role", "approver").returncode == 0
    assert installation.ailab("shell", "-c", MEMBERS).stderr == ""
    backup = folder / "backup.zip"
    assert installation.ailab("backup", backup).stderr == ""
    assert installation.ailab("shell", "-c", REVOKING).stderr == ""
    cut_short(installation, "load", "restore", backup, "--replace")
    assert f"A restore was cut short. Run it again: ailab restore {backup}" in installation.ailab("up").stderr
    restored = installation.ailab("restore", backup, "--replace")
    assert "The node nas stays removed" in restored.stdout, restored.stderr
    assert {name for (name,) in installation.sql(LIVE)} - {"monitor"} == {"ada"}
    assert installation.ailab("audit", "verify").returncode == 0

    (folder / "elsewhere").mkdir()
    listed = Installation(folder / "elsewhere", embedded=True).ailab("restore", backup).stdout
    assert re.search(r"(?s)work again.*user +eve.*token .* of bob.*node +nas", listed)


def test_a_backup_that_is_killed_leaves_nothing(installation, folder):
    installation.member("ada", "approver")
    (backups := folder / "backups").mkdir()
    cut_short(installation, "fill", "backup", backups / "backup.zip")
    assert list(backups.iterdir()) == []


def test_a_newer_release_backs_up_before_it_migrates_and_names_that_if_it_fails(folder):
    installation = Installation(folder, embedded=True)
    with tarfile.open(Path(__file__).parents[1] / "upgrade/0.2.0/state.tar.gz") as archive:
        archive.extractall(installation.home)
    installation.sql("CREATE TABLE incidents_heldreport (in_the_way)")
    failures = [installation.ailab("up").stderr for _ in range(2)]
    [backup] = installation.home.glob("before-upgrade-*.zip")
    assert [f"What the database held is in {backup}" in each for each in failures] == [True, True]
    with (
        zipfile.ZipFile(backup) as made,
        zipfile.ZipFile(Path(__file__).parents[1] / "upgrade/0.2.0/backup.zip") as old,
    ):
        tables = [json.loads(each.read("manifest.json"))["tables"] for each in (made, old)]
    assert {name: set(columns) for name, columns in tables[0].items()} == {
        name: set(columns) for name, columns in tables[1].items()
    }
    assert installation.ailab("restore", backup, "--replace").stderr == ""
