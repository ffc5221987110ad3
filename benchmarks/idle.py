"""What an idle `ailab up` uses, all its processes together, with every feature on and a node joined."""

import sys
import time
from contextlib import ExitStack

import psutil

from benchmarks.harness import report, scratch
from testbed.helper import RunningHelper
from testbed.installation import Installation, JoinedNode, eventually

SETTLE, WATCH = 45, 60
CHECKS = """
check = [
  {name = "disk", kind = "disk", target = "/", node = "local", service = "disk", full_percent = 100},
  {name = "backup", kind = "push", target = "a-benchmarks-key", node = "local", service = "job", interval = 86400},
]
"""


def main() -> bool:
    with scratch() as folder, Installation(folder) as installation, ExitStack() as stack:
        del installation.environment["AILAB_EMBEDDER"]
        helper = stack.enter_context(RunningHelper(folder, "installed"))
        installation.environment |= {
            "AILAB_HELPER_SOCKET": str(helper.socket),
            "AILAB_POLICY_PACKS": "host",
            "AILAB_SECOND_FACTOR": "approvers",
            "AILAB_OIDC_URL": installation.url,  # Nobody logs in, so it is never asked.
            "AILAB_OIDC_CLIENT_ID": "ailab",
            "AILAB_OIDC_ROLES": "ops=approver",
            "AILAB_KEEP_DAYS": "90",
            "AILAB_MIRROR_MB": "10",
            "AILAB_BACKUP_FOLDER": str(folder),
        }
        agent = installation.client(installation.start().printed("Token"))
        stack.enter_context(JoinedNode(folder, "nas")).join(installation).start()
        (folder / "checks.toml").write_text(CHECKS)
        assert installation.ailab("checks", "apply", folder / "checks.toml").returncode == 0
        eventually(lambda: agent.get("/api/memory/status").json()["ready"], 200)
        time.sleep(SETTLE)
        family = [
            psutil.Process(installation.process.pid),
            *installation.descendants(),
            psutil.Process(helper.process.pid),
        ]

        def used() -> float:
            return sum(sum(process.cpu_times()[:4]) for process in family)

        before = used()
        time.sleep(WATCH)
        share = (used() - before) / WATCH * 100
        size = sum(process.memory_full_info().pss for process in family) / 1e9
    detail = f"{len(family)} processes over {WATCH} s"
    return all(
        [
            report("idle, in % of a core", share, 3, detail),
            report("idle, in GB", size, 1.3, "proportional set size"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
