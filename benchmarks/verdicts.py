"""Asks the policy about each line of a file. Nothing is ever run."""

import argparse
import time
from pathlib import Path

from benchmarks.harness import scratch, set_up_django


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--show", action="store_true", help="print each line with its verdict")
    options = parser.parse_args()
    lines = options.file.read_text().splitlines()
    with scratch() as folder:
        set_up_django(folder)
        from machine.node import this_node
        from machine.policy.planner import make_plan

        this_node.prepare()
        start = time.perf_counter()
        verdicts = [make_plan(line, this_node.policy()) for line in lines]
        each = (time.perf_counter() - start) / len(lines) * 1000
    for line, verdict in zip(lines, verdicts, strict=True) if options.show else ():
        print("allowed" if verdict.allowed else "refused", line, verdict.reason, sep="\t")
    print(f"{sum(verdict.allowed for verdict in verdicts)} of {len(lines)} allowed, in {each:.2f} ms each")


if __name__ == "__main__":
    main()
