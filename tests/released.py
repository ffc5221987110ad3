import shutil
import subprocess
from pathlib import Path

import pytest

FIRST_RELEASE = "e659388"


def released_code(folder):
    """A folder for PYTHONPATH, with the first release."""
    archive = ["git", "-C", Path(__file__).parents[1], "archive", "-o", folder / "old.tar", FIRST_RELEASE]
    if not shutil.which("git") or subprocess.run(archive).returncode:
        pytest.skip("the released code is in the git history, which this copy lacks")
    shutil.unpack_archive(folder / "old.tar", folder / "old")
    return str(folder / "old")
