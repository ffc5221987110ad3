import zipfile

import pytest
from django.conf import settings

from ailab.core.config.values import BackupConfig
from ailab.core.errors import Conflict, Misconfigured
from ailab.operation import tasks
from ailab.operation.backup.restoring import place_files
from ailab.operation.backup.writing import write_backup
from incidents.models import Incident
from machine.node import this_node

pytestmark = pytest.mark.postgresql


@pytest.fixture
def backup(transactional_db, folder):
    home, elsewhere = settings.AILAB.home, folder / "sofia"
    for each in (home / "personas", home / "policy", elsewhere):
        each.mkdir()
    (home / "ailab.env").write_text("AILAB_DATABASE_URL=postgresql://old")
    (home / "policy/own.toml").write_text("# theirs")
    (elsewhere / "system.md").write_text("Hola")
    (elsewhere / "loop").symlink_to(elsewhere)
    (home / "personas/sofia").symlink_to(elsewhere)
    write_backup(path := folder / "backup.zip")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_a_backup_holds_the_operators_files_also_behind_links(backup):
    assert [name for name in backup.namelist() if name.startswith("files/")] == [
        "files/ailab.env",
        "files/policy/own.toml",
        "files/personas/sofia/system.md",
    ]


def test_a_backup_is_private_and_replaces_no_file(backup, folder):
    assert (folder / "backup.zip").stat().st_mode & 0o077 == 0
    with pytest.raises(Conflict, match="exists"):
        write_backup(folder / "backup.zip")


def test_a_restore_overwrites_no_rule_and_puts_no_old_setting_in_force(backup, folder):
    (home := folder / "new" / "policy").mkdir(parents=True)
    (home / "own.toml").write_text("# ours")
    assert len(list(place_files(backup, home.parent))) == 2
    assert {str(path.relative_to(home.parent)): path.read_text() for path in home.parent.rglob("*.*")} == {
        "ailab.env.restored": "AILAB_DATABASE_URL=postgresql://old",
        "policy/own.toml": "# ours",
        "policy/own.toml.restored": "# theirs",
        "personas/sofia/system.md": "Hola",
    }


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
