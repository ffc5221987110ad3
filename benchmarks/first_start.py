"""In fresh clones: the time to the first approved command, and that of installing everything first."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import approvals, report, scratch
from testbed.installation import Installation, eventually

ROOT = Path(__file__).parents[1]


def clone(folder: Path) -> Path:
    subprocess.run(["git", "clone", "-q", ROOT, folder], check=True)
    return folder


def started(folder: Path) -> Installation:
    installation = Installation(folder, embedded=True, python=folder / "clone/.venv/bin/python")
    del installation.environment["AILAB_EMBEDDER"]
    installation.environment["AILAB_TORCH_INDEX"] = os.environ.get("AILAB_TORCH_INDEX", "")
    command = [folder / "clone/scripts/start", "--port", str(installation.port)]
    with installation.log.open("w") as log:
        installation.process = subprocess.Popen(command, env=installation.environment, stdout=log, stderr=log)
    eventually(lambda: "Ctrl+C" in installation.log.read_text(), 1800)
    return installation


def approve_one(installation: Installation) -> None:
    approvals(installation, 1)(0)


def main() -> bool:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with scratch() as folder:
        full = clone(folder / "full")
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "venv", full / ".venv"], check=True)
        pip = [full / ".venv/bin/python", "-m", "pip", "install", "-qq", "-r", "requirements.txt", "-e", "."]
        subprocess.run(pip, cwd=full, check=True)
        with Installation(full, embedded=True, python=full / ".venv/bin/python") as installation:
            approve_one(installation.start())
        everything = time.monotonic() - began

        clone(folder / "clone")
        began = time.monotonic()
        with started(folder) as installation:
            approve_one(installation)
            first = time.monotonic() - began
            eventually(lambda: "2 of 3" in installation.log.read_text(), 1800)
            time.sleep(10)  # It is killed in the middle of PyTorch.
        with started(folder) as installation:
            viewer = installation.member("vera", "viewer")
            eventually(lambda: time.sleep(1) or viewer.get("/api/memory/status").json()["ready"], 1800)
            print("After a kill, memory came in behind the running server.")
    return report(
        "first approved command / after a full install",
        first / everything,
        1 / 3,
        f"{first:.0f} / {everything:.0f} s",
    )


if __name__ == "__main__":
    sys.exit(not main())
