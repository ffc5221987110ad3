"""Coverage-guided fuzzing: `python -m benchmarks.fuzz plans|imports -max_total_time=600`. Needs atheris.

Lines are only judged, and never run.
"""

import json
import sys
from pathlib import Path

import atheris

from benchmarks.harness import scratch, set_up_django

TESTS = Path(__file__).parents[1] / "tests/governance"


def main(target: str, *flags: str) -> None:
    with scratch() as folder:
        with atheris.instrument_imports(include=["governance", "incidents", "ailab"]):
            set_up_django(folder)
            from django.db import transaction

            from ailab.core.database import migrate
            from governance import node
            from governance.backfill.importer import FileImport
            from governance.policy.plan import Plan
            from governance.policy.planner import make_plan
        migrate()
        node.prepare()
        policy = node.policy()

        def plans(data: bytes) -> None:
            verdict = make_plan(data.decode(errors="replace"), policy, dry_run=bool(len(data) % 2))
            assert verdict.reason.encode()
            assert verdict.plan is None or Plan.from_json(verdict.plan.to_json()) == verdict.plan

        def imports(data: bytes) -> None:
            (path := folder / "input").write_bytes(data)
            with transaction.atomic():
                list(FileImport(path, lambda problem: None).run())
                transaction.set_rollback(True)

        cases = [
            json.loads(line)["command"].encode(errors="replace")
            for line in (TESTS / "policy/cases.jsonl").open()
        ]
        files = [path.read_bytes() for path in (TESTS / "predecessor").iterdir()]
        (corpus := folder / "corpus").mkdir()
        for number, seed in enumerate(cases if target == "plans" else files):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], str(corpus), "-seed=1", "-timeout=10", *flags],
            {"plans": plans, "imports": imports}[target],
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
