import zipfile

import pytest
from django.conf import settings

from ailab.core.errors import Conflict
from governance.backup.restoring import place_files
from governance.backup.writing import write_backup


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
