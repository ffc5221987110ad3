"""The sandbox step for `uname`, beside `codex sandbox -- uname`, and for a 30-stage script, beside bash."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable

from benchmarks.harness import medians, report, scratch, set_up_django

# Ten rounds of three stages. Each is a program in bash too, and not one of its built-ins.
SCRIPT = (
    "set -e\nfor n in 1 2 3 4 5 6 7 8 9 10; do cat app.log | grep -c ERROR || true; head -n $n app.log; done"
)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codex", default="codex", help="the codex command, from npm's @openai/codex")
    codex = parser.parse_args().codex
    with scratch() as folder:
        set_up_django(folder)
        from machine.node import this_node
        from machine.policy.judge import recheck
        from machine.policy.planner import make_plan
        from machine.sandbox.execution import Execution

        this_node.prepare()
        (folder / "workspace/app.log").write_text("ok\nERROR\n" * 20)

        def output_of(*command: str) -> str:
            environment = {**os.environ, "LANG": "C.UTF-8", "CODEX_HOME": str(folder)}
            return subprocess.check_output(
                command, cwd=folder / "workspace", env=environment, text=True, stderr=subprocess.DEVNULL
            )

        def ours(line: str) -> Callable[[int], None]:
            plan, expected = make_plan(line, this_node.policy()).plan, output_of("bash", "-c", line)

            def run(_: int) -> None:
                assert plan
                execution = Execution(plan, recheck(plan, this_node.policy()), this_node.confinement())
                assert (execution.run(), execution.output.read()[0]) == (0, expected)

            return run

        contenders = {
            "one": ours("uname"),
            "codex": lambda _: output_of(codex, "sandbox", "--", "uname"),
            "thirty": ours(SCRIPT),
            "bash": lambda _: output_of("bash", "-c", SCRIPT),
        }
        times = medians(contenders, rounds=100)
    comparisons = [
        ("sandbox step / codex sandbox", "one", "codex", 0.5),
        ("30 stages / bash", "thirty", "bash", 5),
    ]
    met = [
        report(what, times[own] / times[peer], most, f"{times[own]:.1f} ms against {times[peer]:.1f} ms")
        for what, own, peer, most in comparisons
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
