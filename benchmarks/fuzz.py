"""Coverage-guided fuzzing: `python -m benchmarks.fuzz plans|requests|imports -max_total_time=600`. Needs atheris.

Lines and the helper's requests are only judged, and never run.
"""

import json
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import atheris

from benchmarks.harness import scratch, set_up_django

TESTS = Path(__file__).parents[1] / "tests"


def main(target: str, *flags: str) -> None:
    with scratch() as folder:
        with atheris.instrument_imports(include=["governance", "incidents", "ailab"]):
            set_up_django(folder)
            from django.conf import settings
            from django.db import transaction

            from ailab.core.storage.database import migrate
            from ailab.operation.importing.importer import FileImport
            from machine.helper.definitions import SHIPPED, choose
            from machine.helper.loading import load_reads
            from machine.helper.protocol import Refused, parse_request
            from machine.node import this_node
            from machine.policy.plan import Plan
            from machine.policy.planner import make_plan
        migrate()
        this_node.prepare()
        default = this_node.policy()
        settings.AILAB = replace(settings.AILAB, policy_packs=("host",))
        host, reads = this_node.policy(), load_reads(SHIPPED)

        def plans(data: bytes) -> None:
            policy = host if len(data) % 3 else default
            verdict = make_plan(data.decode(errors="replace"), policy, dry_run=bool(len(data) % 2))
            assert verdict.reason.encode()
            assert verdict.plan is None or Plan.from_json(verdict.plan.to_json()) == verdict.plan

        def requests(data: bytes) -> None:
            with suppress(Refused):
                argv = parse_request(data).argv
                if read := choose(reads.values(), argv):
                    assert set(read.judge(argv)) <= {*argv, *read.always}

        def imports(data: bytes) -> None:
            (path := folder / "input").write_bytes(data)
            with transaction.atomic():
                list(FileImport(path, lambda problem: None).run())
                transaction.set_rollback(True)

        lines = [
            json.loads(line)["command"]
            for name in ("cases", "host")
            for line in (TESTS / f"machine/policy/{name}.jsonl").read_text().splitlines()
        ]
        asked = [
            shlex.split(f"{command} {read.trial}") for read in reads.values() for command in read.commands
        ]
        seeds = {
            "plans": [line.encode(errors="replace") for line in lines],
            "requests": [json.dumps({"key": "k", "read": "r", "argv": argv}).encode() for argv in asked],
            "imports": [path.read_bytes() for path in (TESTS / "operation/predecessor").iterdir()],
        }
        (corpus := folder / "corpus").mkdir()
        for number, seed in enumerate(seeds[target]):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], str(corpus), "-seed=1", "-timeout=10", *flags],
            {"plans": plans, "requests": requests, "imports": imports}[target],
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
