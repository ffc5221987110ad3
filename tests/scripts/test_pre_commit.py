import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("docs/new.md", "See [the policy](policy.md#adding-rules).\n", None),
        ("docs/new.md", "See [this](policy.md#nowhere).\n", "broken link policy.md#nowhere"),
        ("templates/new.html", "{% if x %}\n", "Unclosed tag"),
        ("templates/new.html", "{% url 'admin:gone' %}\n", "admin:gone does not exist"),
        ("modes/new.py", "import os\n", "F401"),
    ],
)
def test_the_hook_judges_what_is_staged(tmp_path, name, text, complaint):
    def git(*arguments):
        environment = {**os.environ, "AILAB_TEST_VENV": sys.prefix, "GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)

    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*step).check_returncode()
    (clone / ".git/hooks/pre-commit").symlink_to("../../scripts/pre-commit.sh")
    (clone / name).write_text(text)
    git("add", name)
    (clone / name).unlink()
    result = git("commit", "-m", "Change")
    assert (result.returncode != 0) == bool(complaint), result.stderr
    assert (complaint or "") in result.stderr
