"""The processor time that an idle `ailab up` uses, all its processes together."""

import sys
import time

import psutil

from benchmarks.harness import report, scratch
from tests.installation import Installation, eventually

SETTLE, WATCH = 45, 60


def main() -> bool:
    with scratch() as folder, Installation(folder) as installation:
        del installation.environment["AILAB_EMBEDDER"]
        agent = installation.client(installation.start().printed("Token"))
        eventually(lambda: agent.get("/api/memory/status").json()["ready"], 200)
        time.sleep(SETTLE)
        family = [psutil.Process(installation.process.pid), *installation.descendants()]

        def used() -> float:
            return sum(sum(process.cpu_times()[:4]) for process in family)

        before = used()
        time.sleep(WATCH)
        share = (used() - before) / WATCH * 100
    return report("idle, in % of a core", share, 3, f"{len(family)} processes over {WATCH} s")


if __name__ == "__main__":
    sys.exit(not main())
