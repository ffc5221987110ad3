import shutil
import subprocess
from pathlib import Path

import pytest

RELEASES = {"0.1.0": "e659388", "0.2.0": "652a51c"}


def released_code(folder, release="0.1.0"):
    """A folder with that release's files."""
    archive = ["git", "-C", Path(__file__).parents[1], "archive", "-o", folder / "old.tar", RELEASES[release]]
    if not shutil.which("git") or subprocess.run(archive).returncode:
        pytest.skip("the released code is in the git history, which this copy lacks")
    shutil.unpack_archive(folder / "old.tar", folder / "old")
    return str(folder / "old")
