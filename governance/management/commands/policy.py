import shlex
import sys
from typing import Any

from django.core.management.base import CommandParser

from ailab.core.management.base import AppCommand
from governance import node
from governance.admission import DEFAULT_TIMEOUT
from governance.policy.planner import make_plan


class Command(AppCommand):
    help = "Explain the policy. Nothing is run or stored."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        check = verbs.add_parser("check", help="explain the verdict on a line; exit 1 if it is refused")
        check.add_argument("line")
        check.add_argument("--dry-run", action="store_true")
        verbs.add_parser("list", help="list the allowed programs and roots")

    def handle(self, *, verb: str, **options: Any) -> None:
        if verb == "check":
            self.explain(options["line"], options["dry_run"])
        else:
            self.list()

    def explain(self, line: str, dry_run: bool) -> None:
        verdict = make_plan(line, node.policy(), dry_run=dry_run, timeout=DEFAULT_TIMEOUT)
        if verdict.plan is None:
            self.say(f"Refused: {verdict.reason}")
            sys.exit(1)
        self.say(f"Allowed, with {verdict.risk} risk. {verdict.reason}")
        for number, stage in enumerate(verdict.plan.stages, start=1):
            words = shlex.join([stage.program or "cd", *stage.argv[1:]])
            self.say(f"{number:>3}. {f'{stage.link} ' if number > 1 else ''}{words}")
            facts = {"in": [stage.directory], "reads": stage.reads, "writes": stage.writes}
            self.say(
                "     " + "; ".join(f"{verb} {shlex.join(paths)}" for verb, paths in facts.items() if paths)
            )

    def list(self) -> None:
        policy = node.policy()
        self.say(
            f"{policy.version}\nReads: {', '.join(policy.roots.all)}\nWrites: {policy.roots.workspace}\n"
        )
        for name, rule in sorted(policy.rules.items()):
            self.say(f"{name:<14}{rule.allow[0]}")
