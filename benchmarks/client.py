"""`ailab pending` against a running server, beside `python manage.py check`."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import medians, report, scratch
from testbed.installation import Installation


def main() -> bool:
    with scratch() as folder, Installation(folder) as installation:
        token = installation.start().printed("Token")
        for n in range(10):
            installation.client(token).post("/api/commands/propose", json={"command": f"echo {n}"})
        environment = installation.environment | {"AILAB_URL": installation.url, "AILAB_TOKEN": token}

        def run(*command: object) -> None:
            subprocess.run(
                [sys.executable, *map(str, command)], env=environment, capture_output=True, check=True
            )

        manage = Path(__file__).parents[1] / "manage.py"
        times = medians(
            {"pending": lambda _: run("-m", "ailab", "pending"), "check": lambda _: run(manage, "check")},
            15,
            3,
        )
    return report(
        "ailab pending / manage.py check",
        times["pending"] / times["check"],
        1 / 3,
        f"{times['pending']:.0f} ms against {times['check']:.0f} ms",
    )


if __name__ == "__main__":
    sys.exit(not main())
