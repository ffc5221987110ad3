"""Installs a wheel, and the last commit by its git URL, each into an empty environment, and uses them."""

import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.installation import Installation

ROOT = Path(__file__).resolve().parents[1]


def try_out(folder: Path, requirement: str) -> None:
    python = folder / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--no-compile", "-c", ROOT / "requirements.txt", requirement],
        check=True,
    )
    assert not list(folder.glob("venv/lib/*/site-packages/torch"))
    with Installation(folder, embedded=True, python=python) as installation:
        installation.environment = {
            name: value
            for name, value in installation.environment.items()
            if name not in ("PYTHONPATH", "AILAB_EMBEDDER")
        }
        installation.environment["AILAB_LANGUAGE"] = "es"
        agent, approver = (
            installation.client(installation.start().printed("Token")),
            installation.member("ada", "approver"),
        )
        approver.post("/api/mode/switch?mode=execute&reason=trying")
        proposal = agent.post("/api/commands/propose?command=uname").json()["proposal"]["id"]
        assert (
            approver.post(f"/api/commands/approve?id={proposal}&wait=50").json()["result"]["output"]
            == "Linux\n"
        )
        assert "`memory` extra" in agent.get("/api/memory/status").json()["limited"]
        browser = installation.client()
        form = {
            "csrfmiddlewaretoken": browser.get("/admin/login/").cookies["ailab_csrf"],
            "username": "admin",
        }
        browser.post("/admin/login/", data=form | {"password": installation.printed("Password")})
        assert "Ejecutadas" in browser.get("/ops/commands").text
        assert all(
            browser.get(f"/static/{name}").is_success
            for name in ("ailab/live.js", "ailab/theme.css", "admin/css/base.css")
        )
    print(f"{requirement} works")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        (scratch := Path(name)).chmod(0o755)
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ROOT], check=True
        )
        for kind, source in {
            "wheel": str(next(scratch.glob("*.whl"))),
            "git": f"git+{ROOT.as_uri()}",
        }.items():
            if kind in (sys.argv[1:] or [kind]):
                try_out(scratch / kind, source)
