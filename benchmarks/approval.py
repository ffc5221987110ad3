"""From approval to result: beside `codex sandbox`, under fifty clients, and with a long audit trail."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import approvals, medians, report, scratch
from testbed.installation import Installation
from testbed.services import Postgres, free_port, redis_server

CLIENTS = 50
CATCH_UP = """
from ailab.operation.background import write_mirrors
MirrorState.objects.create(name="memory", seq={})
write_mirrors()
"""
# Rows of the usual size, with every index. Their hashes do not chain, which an approval never reads.
PAD_TRAIL = """
    WITH RECURSIVE numbers(n) AS (SELECT seq + 1 FROM core_audithead UNION ALL SELECT n + 1 FROM numbers WHERE n < {0})
    INSERT INTO core_auditentry (seq, timestamp, event_type, actor, proposal, body, hash)
    SELECT n, datetime('now'), 'command_approved', 'ada', hex(randomblob(16)),
           json_object('payload', hex(randomblob(200))), hex(randomblob(32)) FROM numbers
"""


def installed(stack: ExitStack, **settings: str) -> Installation:
    installation = stack.enter_context(Installation(stack.enter_context(scratch()), embedded=True))
    installation.environment |= {f"AILAB_{name}": value for name, value in settings.items()}
    return installation


def beside_codex(codex: str, folder: Path) -> bool:
    with ExitStack() as stack:
        database, port = stack.enter_context(Postgres(folder)), free_port()
        stack.enter_context(redis_server(port))
        ours = approvals(
            installed(stack, DATABASE_URL=database.url, REDIS_URL=f"redis://127.0.0.1:{port}").start(), 105
        )

        def theirs(_: int) -> None:
            environment = os.environ | {"CODEX_HOME": str(folder)}
            assert (
                subprocess.check_output(
                    [codex, "sandbox", "--", "uname"], cwd=folder, env=environment, stderr=subprocess.DEVNULL
                )
                == b"Linux\n"
            )

        times = medians({"ours": ours, "codex": theirs}, rounds=100)
    return report(
        "approve to result, PostgreSQL and Redis / codex sandbox",
        times["ours"] / times["codex"],
        1,
        f"{times['ours']:.0f} ms against {times['codex']:.0f} ms",
    )


def crowded() -> bool:
    with ExitStack() as stack:
        installation = installed(stack).start()
        agent, approver = installation.member("bot", "agent"), installation.member("ada", "approver")
        approver.post("/api/mode/switch?mode=execute&reason=benchmark")

        def fails(number: int) -> bool:
            proposed = agent.post("/api/commands/propose", json={"command": f"echo {number}"})
            path = f"/api/commands/approve?id={proposed.json().get('proposal', {}).get('id')}&wait=55"
            return approver.post(path).json().get("status") != "executed"

        with ThreadPoolExecutor(CLIENTS) as pool:
            failures = sum(pool.map(fails, range(CLIENTS * 8))) + installation.log.read_text().count("locked")
    return report(
        f"failures and lock errors, {CLIENTS} clients on SQLite", failures, 0, f"{CLIENTS * 8} commands"
    )


def long_trail() -> bool:
    with ExitStack() as stack:
        steps = {}
        for size in (10_000, 1_000_000):
            installation = installed(stack)
            installation.ailab("token", "list")
            installation.sql(PAD_TRAIL.format(size))
            installation.sql(f"UPDATE core_audithead SET seq = {size}")
            assert installation.ailab("shell", "-c", CATCH_UP.format(size)).returncode == 0
            steps[str(size)] = approvals(installation.start(), 65)
        short, long = medians(steps, rounds=60).values()
    return report(
        "approval with 1,000,000 audit entries / 10,000",
        long / short,
        1.5,
        f"{long:.0f} ms against {short:.0f} ms",
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codex", default="codex", help="the codex command, from npm's @openai/codex")
    with scratch() as folder:
        return all([beside_codex(parser.parse_args().codex, folder), crowded(), long_trail()])


if __name__ == "__main__":
    sys.exit(not main())
