"""Schemathesis over the whole OpenAPI schema, seeded, as an admin. Needs `pip install schemathesis`."""

import subprocess
import sys

from benchmarks.harness import scratch
from testbed.installation import Installation, eventually


def main() -> int:
    with scratch() as folder, Installation(folder) as installation:
        installation.environment["AILAB_RATE_LIMIT"] = "1000000"
        admin = installation.start().member("admin", "approver")
        eventually(lambda: admin.get("/api/ready").is_success)
        target = [
            f"{installation.url}/api/schema?format=json",
            "--header",
            f"Authorization: {admin.headers['Authorization']}",
        ]
        options = "--checks not_a_server_error --seed 1 --max-examples 40 --phases coverage,fuzzing"
        return subprocess.call(
            ["schemathesis", "run", *target, *options.split(), "--request-timeout=60"], cwd=folder
        )


if __name__ == "__main__":
    sys.exit(main())
