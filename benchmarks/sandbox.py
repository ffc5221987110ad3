"""The sandbox step for `uname`, beside `codex sandbox -- uname`."""

import argparse
import os
import subprocess
import sys

from benchmarks.harness import medians, report, scratch, set_up_django


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codex", default="codex", help="the codex command, from npm's @openai/codex")
    codex = parser.parse_args().codex
    with scratch() as folder:
        set_up_django(folder)
        from governance import node
        from governance.policy.judge import recheck
        from governance.policy.planner import make_plan
        from governance.sandbox.execution import Execution

        plan = make_plan("uname", node.policy()).plan
        assert plan

        def ours(_: int) -> None:
            execution = Execution(plan, recheck(plan, node.policy()), node.confinement())
            assert (execution.run(), execution.output.read()[0]) == (0, "Linux\n")

        def theirs(_: int) -> None:
            environment = {**os.environ, "CODEX_HOME": str(folder)}
            command = [codex, "sandbox", "--", "uname"]
            assert (
                subprocess.run(command, cwd=folder, env=environment, capture_output=True).stdout == b"Linux\n"
            )

        times = medians({"ours": ours, "codex": theirs}, rounds=100)
    detail = f"{times['ours']:.1f} ms against {times['codex']:.1f} ms"
    return report("sandbox step / codex sandbox", times["ours"] / times["codex"], 0.5, detail)


if __name__ == "__main__":
    sys.exit(not main())
